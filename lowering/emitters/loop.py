"""The loop emitter: each thread computes vectors of the outputs, in the order in which they lie in memory."""

from hlokit.lowering.arithmetic import ceil_div, floor_power_of_two, round_up
from hlokit.lowering.emitters.elemental import LONG_RUN_VECTORS, Elemental
from hlokit.lowering.emitters.fusion_view import FusionView
from hlokit.lowering.emitters.instruction import Instruction
from hlokit.lowering.emitters.kernel import ACCESS_BYTES, WARP_SIZE
from hlokit.lowering.emitters.tiling import MappingScheme
from hlokit.lowering.index import Index, lane, variable
from hlokit.lowering.positions import replaced

# With this many bytes of loads from each resident thread, an H100 has twice what its memory latency calls for.
BYTES_IN_FLIGHT = 32
MAX_STEPS = 4


def emit_loop(instruction: Instruction, fusion: FusionView) -> None:
    size = fusion.shape.size
    streamed = [each.shape for each in set(fusion.sources.values()) if 2 * each.shape.size >= size]
    widest = max(shape.element.itemsize for shape in (*streamed, *(to.shape for _, to in fusion.outputs)))
    vector = min(ACCESS_BYTES // widest, floor_power_of_two(size))
    vectors = ceil_div(size, vector)
    threads = min(instruction.block_threads, round_up(vectors, WARP_SIZE))

    loaded = sum(shape.nbytes for shape in streamed) // vectors
    wanted_steps = ceil_div(BYTES_IN_FLIGHT, max(loaded, 1))
    steps = max(1, min(wanted_steps, fusion.unroll_limit(MAX_STEPS), vectors // instruction.target.resident_threads))
    scheme = MappingScheme(1, threads * steps * vector, 1, threads, vector)
    by_rows = _gains_from_whole_rows(fusion, vector)

    with instruction.kernel("loop", ceil_div(size, scheme.tile_x), threads) as kernel:
        origin = kernel.block * scheme.tile_x
        for x in scheme.row(kernel, stop=size - origin):
            elemental = Elemental(kernel, fusion)
            if by_rows and x.lanes > 1:
                _store_vector_in_row(elemental, origin + x)
            else:
                elemental.store_outputs(fusion.position(origin + x))


def _minor_dimension(fusion: FusionView) -> int:
    return next(dimension for dimension in fusion.layout if fusion.shape.dims[dimension] > 1)


def _gains_from_whole_rows(fusion: FusionView, vector: int) -> bool:
    """Whether a vector may span two rows, which are long, and that alone would make its loads go lane by lane."""
    if vector == 1:
        return False
    width = fusion.shape.dims[_minor_dimension(fusion)]
    if width % vector == 0 or not LONG_RUN_VECTORS * vector <= width < fusion.shape.size:
        return False
    position = fusion.position(variable(0, fusion.shape.size // vector) * vector + lane(vector))
    return any(access.address.lane_stride() is None for access in fusion.accesses(fusion.roots(position)))


def _store_vector_in_row(elemental: Elemental, address: Index) -> None:
    fusion, minor = elemental.fusion, _minor_dimension(elemental.fusion)
    first = fusion.position(address.at_lane(0))
    for in_one_row in elemental.kernel.branches(first[minor] + address.lanes <= fusion.shape.dims[minor]):
        along_row = replaced(first, minor, first[minor] + lane(address.lanes))
        elemental.store_outputs(along_row if in_one_row else fusion.position(address))
