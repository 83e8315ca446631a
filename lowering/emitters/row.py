"""The row emitter: a group of threads reduces each contiguous row, and a long row is split among blocks."""

from dataclasses import dataclass

from hlokit.lowering.arithmetic import ceil_div, ceil_power_of_two, floor_power_of_two, round_up
from hlokit.lowering.emitters.combiner import across_threads
from hlokit.lowering.emitters.instruction import Instruction
from hlokit.lowering.emitters.kernel import WARP_SIZE, Locals
from hlokit.lowering.emitters.reduction import Partials, Reduction
from hlokit.lowering.emitters.tiling import IndexingOrder, MappingScheme
from hlokit.lowering.index import Index, as_index, lane, variable

MIN_ROW_THREADS = 8  # Their vectors fill a cache line.
LOOP_STEPS = 4  # Vectors that a thread has in flight in each round of a loop, within 32 registers.
# A split gives each multiprocessor this many blocks, so that the last few, which run alone, are a small share.
SPLIT_BLOCKS = 32


@dataclass(frozen=True)
class _Plan:
    scheme: MappingScheme
    tiles: int  # For each row in a block.
    parts: int  # Blocks for each row.
    shifts: bool


def _shift(reduction: Reduction, row: Index, vector: int) -> Index:
    """How far past an aligned vector a row starts. Tiles start that far before it, so that all loads are aligned."""
    return reduction.address(row, as_index(0)) % vector


def _plan(instruction: Instruction, reduction: Reduction) -> _Plan:
    target, rows, length = instruction.target, reduction.outer, reduction.length
    any_row = variable(0, rows - 1)

    def lane_stride(vector: int, start: Index) -> int | None:
        return reduction.address(any_row, start + lane(vector)).lane_stride()

    vector = min(reduction.widest_vector, floor_power_of_two(length))
    while lane_stride(vector, variable(0, length // vector) * vector) is None:
        vector //= 2  # The row is made of pieces, and a vector must not span two.
    is_one_piece = lane_stride(vector, variable(0, length)) == 1
    shifts = is_one_piece and _shift(reduction, any_row, vector) != 0
    vectors = ceil_div(length + shifts * _shift(reduction, any_row, vector).hi, vector)

    needs_order, most_steps = reduction.combiner.needs_order, reduction.unroll
    blocks_wanted = SPLIT_BLOCKS * target.multiprocessors
    is_long = length * reduction.itemsize > target.launch_bytes and rows < blocks_wanted
    threads = max(ceil_power_of_two(ceil_div(vectors, most_steps)), min(MIN_ROW_THREADS, floor_power_of_two(vectors)))
    while 2 * threads * rows <= target.resident_threads // 2 and 2 * threads < vectors:
        threads *= 2  # Few rows: shorten each thread's chain of loads.
    most_threads = instruction.block_threads * (1 if is_long else 4 if rows < target.multiprocessors else 2)
    threads = min(threads, most_threads, target.threads_per_block)

    steps = ceil_div(vectors, threads)
    if steps > most_steps:
        steps = most_steps if needs_order else min(LOOP_STEPS, most_steps)
    tiles = ceil_div(vectors, threads * steps)
    # In order, a thread takes one run of neighbours and no more, so each tile is a part of its own.
    each = 1 if needs_order else max(tiles * rows // blocks_wanted, min(tiles, 2)) if is_long else tiles
    block_rows = min(max(instruction.block_threads // threads, 1), round_up(rows * threads, WARP_SIZE) // threads)
    order = IndexingOrder.LINEAR if needs_order else IndexingOrder.STRIDED_LINEAR if vector > 1 else IndexingOrder.STRIDED
    scheme = MappingScheme(block_rows, threads * steps * vector, block_rows, threads, vector, order)
    return _Plan(scheme, each, ceil_div(tiles, each), shifts)


def emit_rows(instruction: Instruction, reduction: Reduction) -> Reduction | None:
    """Gives the reduction that is left to do, if the rows were split."""
    plan, combiner = _plan(instruction, reduction), reduction.combiner
    scheme, partials = plan.scheme, Partials.of(instruction, reduction, plan.parts)
    with instruction.kernel("row", ceil_div(reduction.outer, scheme.tile_y) * plan.parts, scheme.threads) as kernel:
        part = kernel.block % plan.parts
        wanted = kernel.block // plan.parts * scheme.tile_y + scheme.y(kernel.thread, as_index(0))
        row = wanted.clamp(None, reduction.outer - 1)  # Threads past the last row still take part in shuffles.
        shift = _shift(reduction, row, scheme.vector) if plan.shifts else 0
        total = Locals(kernel, combiner.start(kernel))
        first = part * plan.tiles * scheme.tile_x - shift
        for tile in kernel.loop((reduction.length - first).ceil_div(scheme.tile_x).clamp(None, plan.tiles) if plan.tiles > 1 else 1):
            origin = first + tile * scheme.tile_x
            for x in scheme.row(kernel, -origin, reduction.length - origin):
                values = combiner.across_lanes(kernel, reduction.values(kernel, row, origin + x), x.lanes)
                total.set(combiner.append(kernel, total.get(), values))
        result = across_threads(kernel, combiner.merge, total.get(), scheme.threads_x)
        with kernel.when((kernel.thread % scheme.threads_x <= 0) & (wanted < reduction.outer)):
            partials.store(kernel, row, part, result)
    return partials.rest
