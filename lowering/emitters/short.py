"""The emitter for short reductions: a block copies a flat range to shared memory, then a thread takes each output.

Rows of 17 elements, say, cannot be read by whole vectors one at a time, but a run of them can.
"""

from hlokit.lowering.arithmetic import ceil_div, floor_power_of_two, round_up
from hlokit.lowering.emitters.instruction import Instruction
from hlokit.lowering.emitters.kernel import ACCESS_BYTES, SECTOR_BYTES, Locals
from hlokit.lowering.emitters.memory import shared_buffer
from hlokit.lowering.emitters.reduction import Reduction
from hlokit.lowering.emitters.tiling import MappingScheme
from hlokit.lowering.index import lane

# Rows of whole sectors go to the row emitter sooner, since it reads those without waste.
MAX_BYTES, MAX_ALIGNED_BYTES = 512, 128
TILE_BYTES = 24 * 1024  # Eight blocks fit on a multiprocessor.


def _slabs_per_block(instruction: Instruction, reduction: Reduction) -> int:
    """How many [length, inner] slabs a block takes: a count that keeps its range aligned, or 0 if too few fit."""
    slab = reduction.length * reduction.inner
    staged_bytes = slab * sum(source.element.itemsize for source in reduction.sources if source.address)
    room = min(TILE_BYTES, instruction.target.shared_bytes_per_block // 2) // staged_bytes
    rounds = max(ACCESS_BYTES * reduction.unroll // (reduction.length * reduction.itemsize), 1)
    count = floor_power_of_two(min(room, instruction.block_threads * rounds // reduction.inner))
    return count if room and count * slab % reduction.widest_vector == 0 else 0


def is_short(instruction: Instruction, reduction: Reduction) -> bool:
    length_bytes, inner_bytes = reduction.length * reduction.itemsize, reduction.inner * reduction.itemsize
    has_whole_sectors = reduction.inner == 1 and length_bytes % SECTOR_BYTES == 0
    return (
        length_bytes <= (MAX_ALIGNED_BYTES if has_whole_sectors else MAX_BYTES)
        and inner_bytes < SECTOR_BYTES
        and any(source.address for source in reduction.sources)
        and 0 < _slabs_per_block(instruction, reduction) <= reduction.outer
        and reduction.is_contiguous(reduction.outputs * reduction.length)
    )


def emit_short(instruction: Instruction, reduction: Reduction) -> None:
    combiner, inner, vector = reduction.combiner, reduction.inner, reduction.widest_vector
    slab, slabs, threads = reduction.length * inner, _slabs_per_block(instruction, reduction), instruction.block_threads
    scheme = MappingScheme(1, round_up(slabs * slab, threads * vector), 1, threads, vector)
    # An odd number of vectors between the threads' slabs spreads them over the banks.
    padding = vector if slab % (2 * vector) == 0 else 0
    lanes = vector if inner == 1 and slab % vector == 0 else 1

    with instruction.kernel("short", ceil_div(reduction.outer, slabs), threads) as kernel:
        first = kernel.block * slabs
        present = (reduction.outer - first).clamp(None, slabs)
        tiles = {
            place: shared_buffer(kernel, slabs * (slab + padding), source.element)
            for place, source in enumerate(reduction.sources)
            if source.address
        }
        for x in scheme.row(kernel, stop=present * slab):
            for place, tile in tiles.items():
                value = reduction.sources[place].value(kernel, *reduction.unflatten(first * slab + x))
                tile.store(x + x // slab * padding, value)
        kernel.barrier()

        for item in kernel.block_loop(present * inner):
            output, total = first * inner + item, Locals(kernel, combiner.start(kernel))
            for group in kernel.loop(reduction.length // lanes, reduction.unroll):
                step = group * lanes + lane(lanes)
                address = item // inner * (slab + padding) + step * inner + item % inner
                values = [
                    tiles[place].load(address) if place in tiles else source.value(kernel, output, step)
                    for place, source in enumerate(reduction.sources)
                ]
                total.set(combiner.append(kernel, total.get(), combiner.across_lanes(kernel, values, lanes)))
            reduction.finish(kernel, output, total.get())
