"""The emitter for gathers of single elements: a block copies the row or table that it picks from to shared memory.

Thirty-two scattered loads take as many passes through the L1 cache, but about three through shared memory.
"""

from collections import Counter
from dataclasses import dataclass
from math import gcd, prod

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import row_major, shape_of
from hlokit.dialects.traversal import producer
from hlokit.lowering.arithmetic import ceil_div, floor_power_of_two, round_up
from hlokit.lowering.emitters.elemental import Elemental
from hlokit.lowering.emitters.fusion_view import FusionView
from hlokit.lowering.emitters.instruction import Instruction
from hlokit.lowering.emitters.kernel import ACCESS_BYTES, SECTOR_BYTES, WARP_SIZE
from hlokit.lowering.emitters.loop import MAX_STEPS, vector_size
from hlokit.lowering.emitters.memory import shared_buffer
from hlokit.lowering.emitters.tiling import MappingScheme
from hlokit.lowering.positions import Position, any_position, clamped, delinearize, operand_reads

MIN_SLAB_BYTES = 1024  # A smaller one spans so few cache lines that L1 serves as well.
BLOCKS_PER_MULTIPROCESSOR = 4  # Each block reads a whole table, so there are no more than fill the device.
SHARED_BYTES_PER_THREAD = 96  # A larger slab gets a larger block, which keeps a multiprocessor full of threads.


@dataclass(frozen=True)
class StagedGather:
    """The output's `outer` indices decide the `fixed` ones, which are the first that the operand is read at."""

    op: mhlo.GatherOp
    outer: Position
    fixed: Position


def _with_values(position: Position, variables: Position, values: Position) -> Position:
    known = {atom: value for variable, value in zip(variables, values, strict=False) for atom in variable.terms}
    return tuple(index.substituted(known.get) for index in position)


def find_staged_gather(instruction: Instruction, fusion: FusionView) -> StagedGather | None:
    dims, target = fusion.shape.dims, instruction.target
    if fusion.layout != row_major(len(dims)) or not any(isinstance(op, mhlo.GatherOp) for op in fusion.ops):
        return None
    position = any_position(dims)
    reads = [read for read in fusion.trace(fusion.all_roots(position)) if isinstance(producer(read[0]), mhlo.GatherOp)]
    counts = Counter(value for value, _ in reads)
    for op, place in ((value.owner, place) for value, place in reads if counts[value] == 1):
        table, [(_, source), *_] = shape_of(op.operand), operand_reads(op, place)
        last_indexed = max(op.numbers.index_map, default=0)
        window_bytes = prod(op.slice_sizes[last_indexed:]) * table.element.itemsize
        if window_bytes >= SECTOR_BYTES or op.shape.nbytes < target.launch_bytes:
            continue
        for outer in range(len(dims)):
            decided = {atom for index in position[:outer] for atom in index.terms}
            fixed = next((place for place, index in enumerate(source) if index.variables() - decided), table.rank)
            slab = table.with_dims(table.dims[fixed:])
            if MIN_SLAB_BYTES <= slab.nbytes <= target.shared_bytes_per_block and slab.size <= 2 * prod(dims[outer:]):
                return StagedGather(op, position[:outer], source[:fixed])
    return None


def emit_staged_gather(instruction: Instruction, fusion: FusionView, gather: StagedGather) -> None:
    target, table = instruction.target, shape_of(gather.op.operand)
    slab, segment = table.with_dims(table.dims[len(gather.fixed) :]), prod(fusion.shape.dims[len(gather.outer) :])
    vector = vector_size(fusion) if segment == fusion.shape.size else gcd(vector_size(fusion), segment)
    share = min(segment, max(slab.size, fusion.shape.size // (BLOCKS_PER_MULTIPROCESSOR * target.multiprocessors)))
    threads = max(instruction.block_threads, floor_power_of_two(2 * slab.nbytes // SHARED_BYTES_PER_THREAD))
    threads = min(threads, target.threads_per_block, round_up(ceil_div(share, vector), WARP_SIZE))

    def scheme(count: int, lanes: int, most_steps: int) -> MappingScheme:
        return MappingScheme(1, threads * lanes * min(ceil_div(count, threads * lanes), most_steps), 1, threads, lanes)

    reading = scheme(slab.size, ACCESS_BYTES // table.element.itemsize, MAX_STEPS)
    writing = scheme(share, vector, fusion.unroll_limit(MAX_STEPS))
    share = round_up(share, writing.tile_x)
    parts = ceil_div(segment, share)
    with instruction.kernel("staged_gather", fusion.shape.size // segment * parts, threads) as kernel:
        elemental, staged = Elemental(kernel, fusion), shared_buffer(kernel, slab.size, table.element)
        start, offset = kernel.block // parts * segment, kernel.block % parts * share
        # Under a pad or a concatenate, a block may not gather at all, and then this is out of bounds.
        fixed = clamped(
            _with_values(gather.fixed, gather.outer, fusion.position(start)), table.dims[: len(gather.fixed)]
        )
        for x in reading.span(kernel, slab.size):
            staged.store(x, elemental.at(gather.op.operand, (*fixed, *delinearize(x, slab.dims))))
        kernel.barrier()
        elemental.stage(gather.op, staged, len(fixed))
        for x in writing.span(kernel, (segment - offset).clamp(None, share)):
            elemental.store_outputs(fusion.position(start + offset + x))
