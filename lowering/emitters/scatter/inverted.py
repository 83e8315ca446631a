"""A scatter turned into a gather: with the updates grouped by key, one thread makes each vector of the outputs.

That serves any combiner and any number of arrays, with no atomics on the data. A long group would keep one thread
busy for long, so if the combiner is associative, each aligned chunk of the order that lies within one group is
combined beforehand. Chunks of those are too, level by level, and a group then has few pieces however long it is.
"""

from collections.abc import Callable

from hlokit.lowering.combiners import associativity
from hlokit.lowering.emitters.combiner import Values
from hlokit.lowering.emitters.kernel import Kernel, Locals
from hlokit.lowering.emitters.registers import Reg, select
from hlokit.lowering.emitters.scatter.grouping import Groups, group_updates
from hlokit.lowering.emitters.scatter.problem import Scatter
from hlokit.lowering.index import Index
from hlokit.lowering.positions import delinearize

CHUNK = 64  # Partial results then take a 64th of the updates' memory, and a group has at most 126 pieces a level.
TOP_CHUNKS = 4  # The last level may have this many chunks' worth of pieces.
UNROLL = 4

# Gives the piece at a place of one level, for a vector of columns. The first level's pieces are the updates, in order.
Level = Callable[[Kernel, Index, Index], Values]


def emit_inverted(scatter: Scatter) -> None:
    by_keys, updates = scatter.visits_keys(), scatter.batches * scatter.count
    if not (by_keys and scatter.covers_outputs):
        scatter.initialize()
    groups = group_updates(scatter, CHUNK)

    def update_at(kernel: Kernel, place: Index, column: Index) -> Values:
        batch, within = delinearize(groups.update_at(kernel, place), (scatter.batches, scatter.count))
        return scatter.updates(kernel, batch, within, column)

    levels: list[Level] = [update_at]
    chunk = min(CHUNK, scatter.instruction.target.threads_per_block // 8)
    proved = associativity(scatter.op) if scatter.count > TOP_CHUNKS * chunk else None
    while proved and scatter.count // chunk ** (len(levels) - 1) > TOP_CHUNKS * chunk:
        levels.append(_combine_chunks(scatter, groups, levels[-1], chunk, chunk ** len(levels), proved.skipping))

    for kernel, row, [column] in scatter.each_row("scatter_inverted", groups.size if by_keys else updates):
        if by_keys:
            _rewrite_group(kernel, scatter, groups, levels, chunk, row, column)
            continue
        with kernel.when(groups.ranks.buffer(kernel).load(row).equals(0)):
            group = groups.index(groups.group_of.buffer(kernel).load(row))
            _rewrite_group(kernel, scatter, groups, levels, chunk, group, column)


def _combine_chunks(
    scatter: Scatter, groups: Groups, below: Level, chunk: int, span: int, skipping: tuple[int, ...]
) -> Level:
    """The next level. Each of its pieces stands for `span` places of the order, if those are in one group."""
    updates = groups.order.shape.size
    scratch = [scatter.instruction.scratch(updates // span * scatter.width, each) for each in scatter.accumulators]

    for kernel, piece, [column] in scatter.each_row("scatter_chunks", updates // span):
        ordered = groups.counts.buffer(kernel).load(groups.size)
        with kernel.when(ordered >= kernel.value((piece + 1) * span, ordered.element)):
            ends = piece * span, (piece + 1) * span - 1
            first, last = (groups.group_of.buffer(kernel).load(groups.update_at(kernel, place)) for place in ends)
            with kernel.when(first.equals(last)):
                total = Locals(kernel, below(kernel, piece * chunk, column), column.lanes)
                for step in kernel.loop(chunk - 1, scatter.fusion.unroll_limit(2 * UNROLL - 1)):
                    keys = [each for array, each in enumerate(total.get()) if array in skipping]
                    scatter.combine(kernel, total, values := below(kernel, piece * chunk + step + 1, column))
                    for key in keys:  # An update that would be skipped gives way, if it came first.
                        pairs = zip(total.get(), values, strict=True)
                        total.set([select(key.equals(key), old, new.to(old.element)) for old, new in pairs])
                for storage, value in zip(scratch, total.get(), strict=True):
                    storage.buffer(kernel).store(piece * scatter.width + column, value)

    return lambda kernel, place, column: [each.buffer(kernel).load(place * scatter.width + column) for each in scratch]


def _rewrite_group(
    kernel: Kernel, scatter: Scatter, groups: Groups, levels: list[Level], chunk: int, group: Index, column: Index
) -> None:
    count, pieces = groups.counts.buffer(kernel).load(group), groups.order.shape.size
    is_needed = count >= int(scatter.is_in_place)
    batch, key = delinearize(group, (scatter.batches, scatter.keys))
    with kernel.when(is_needed), scatter.rewriting(kernel, batch, key, column) as total, kernel.when(count >= 1):
        start: Reg = groups.starts.buffer(kernel).load(group)
        end = start + count
        for number, level in enumerate(levels):
            # The pieces in [start, end), less those in [gap_start, gap_end) that the next level has combined.
            next_start, next_end, gap_start, gap_end = (start + chunk - 1) // chunk, end // chunk, end, end
            if number + 1 < len(levels):
                gap_start = (next_start * chunk).minimum(end)
                gap_end = (next_end * chunk).maximum(gap_start)
            steps = kernel.index((gap_start - start + end - gap_end).maximum(0), 0, pieces)
            for step in kernel.loop(steps, scatter.fusion.unroll_limit(UNROLL)):
                place = start + kernel.value(step, start.element)
                place = select(place < gap_start, place, place + gap_end - gap_start)
                scatter.combine(kernel, total, level(kernel, kernel.index(place, 0, pieces - 1), column))
            start, end, pieces = next_start, next_end, pieces // chunk
