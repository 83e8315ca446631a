"""A block's walk over its share of narrow updates, in which neighbours with the same key are combined first."""

from collections.abc import Callable
from dataclasses import dataclass

from hlokit.dialects.shapes import U32
from hlokit.lowering.arithmetic import ceil_div, floor_power_of_two, round_up
from hlokit.lowering.emitters.combiner import Values
from hlokit.lowering.emitters.kernel import WARP_SIZE, Kernel, Locals
from hlokit.lowering.emitters.registers import Reg, apply, constant, select
from hlokit.lowering.emitters.scalar_ops import LOWERINGS
from hlokit.lowering.emitters.scatter.problem import NO_KEY, Scatter
from hlokit.lowering.index import Index, as_index, lane

MAX_RUN = 8  # Neighbouring updates for each thread: 32 bytes of keys in flight, and one warp scan for 256 updates.
MAX_RUN_ELEMENTS = 16
MIN_SHARE = 4096  # Updates for each block, so that setting up and merging its table stays a small part of its work.

# Handed a key, and an element for each column of each array.
Sink = Callable[[Reg, Values], None]


@dataclass(frozen=True)
class Shares:
    """Each batch's updates are split among `parts` blocks. A thread takes `run` neighbours at a time."""

    threads: int
    run: int
    size: int
    parts: int

    @staticmethod
    def of(scatter: Scatter, blocks: int, most: int) -> "Shares":
        """About so many blocks in all, with at most `most` updates each."""
        target, count = scatter.instruction.target, scatter.count
        elements = scatter.width * len(scatter.outputs)
        run = floor_power_of_two(
            min(MAX_RUN, MAX_RUN_ELEMENTS // elements, scatter.fusion.unroll_limit(MAX_RUN) * 2, count)
        )
        least = min(MIN_SHARE, 4 * target.threads_per_block)
        even_parts = round_up(ceil_div(count, most), max(blocks // scatter.batches, 1))  # Whole rounds of blocks.
        size = min(count, max(least, ceil_div(count, even_parts)))
        threads = min(target.threads_per_block, round_up(ceil_div(size, run), WARP_SIZE))
        size = round_up(size, threads * run)
        return Shares(threads, run, size, ceil_div(count, size))


def combine_runs(
    kernel: Kernel, scatter: Scatter, mnemonics: list[str], shares: Shares, across_warp: bool, sink: Sink
) -> None:
    """Right for keys in any order. Sorted ones reach the sink about once for each run."""
    batch, first = kernel.block // shares.parts, kernel.block % shares.parts * shares.size
    run, whole = shares.run, scatter.count // shares.run * shares.run
    each_op = [LOWERINGS[mnemonic] for mnemonic in mnemonics for _ in range(scatter.width)]

    def elements(number: Index) -> Values:
        columns = [scatter.updates(kernel, batch, number, as_index(column)) for column in range(scatter.width)]
        return [value for array in zip(*columns, strict=True) for value in array]

    def joined(condition: Reg, earlier: Values, later: Values) -> Values:
        return [select(condition, op(a, b), b) for op, a, b in zip(each_op, earlier, later, strict=True)]

    # All threads make every round, since they shuffle. Those past the end read the last run again, and drop it.
    per_round = shares.threads * run
    for step in kernel.loop((whole - first).ceil_div(per_round).clamp(None, shares.size // per_round)):
        start = first + (step * shares.threads + kernel.thread) * run
        numbers = start.clamp(None, whole - run) + lane(run)
        keys = select(kernel.truth(start < whole), scatter.key(kernel, batch, numbers), NO_KEY)
        values = elements(numbers)
        key, total = keys[0], [value[0] for value in values]
        for place in range(1, run):
            is_same = keys[place].equals(key)
            with kernel.when(~is_same & (key >= 0)):
                sink(key, total)
            key, total = keys[place], joined(is_same, total, [value[place] for value in values])
        is_last = key >= 0
        if across_warp:
            total, ends_run = _scan_runs(kernel, key, total, joined)
            is_last &= ends_run
        with kernel.when(is_last):
            sink(key, total)

    if whole < scatter.count:
        with kernel.when((first <= 0) & (kernel.thread < scatter.count - whole)):
            key = scatter.key(kernel, batch, whole + kernel.thread)
            with kernel.when(key >= 0):
                sink(key, elements(whole + kernel.thread))


def _scan_runs(
    kernel: Kernel, key: Reg, values: Values, joined: Callable[[Reg, Values, Values], Values]
) -> tuple[Values, Reg]:
    """Combine over neighbouring threads of a warp with the same key. Also says if this thread is the last of them."""
    place = kernel.value(kernel.thread % WARP_SIZE).to(U32)
    heads = kernel.ballot(place.equals(0) | ~kernel.shuffle(key, "up", 1).equals(key))
    total = Locals(kernel, values)
    with kernel.when(~heads.equals(-1)):
        since_head = apply("math.ctlz", heads << (constant(WARP_SIZE - 1, U32) - place))
        for distance in (1, 2, 4, 8, 16):
            mine = total.get()
            total.set(joined(since_head >= distance, [kernel.shuffle(each, "up", distance) for each in mine], mine))
    return total.get(), ((heads >> 1 | 1 << WARP_SIZE - 1) >> place & 1).equals(1)
