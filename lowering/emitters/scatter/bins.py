"""Scatters into few keys: each block has the whole output in shared memory, and merges it once."""

from dataclasses import dataclass
from functools import partial

from hlokit.lowering.arithmetic import floor_power_of_two
from hlokit.lowering.emitters.atomics import combine_into, is_native, same_bits
from hlokit.lowering.emitters.combiner import Combiner, Values
from hlokit.lowering.emitters.dispatch import emit_reduction
from hlokit.lowering.emitters.kernel import ACCESS_BYTES, WARP_SIZE, Kernel, Locals
from hlokit.lowering.emitters.memory import Buffer
from hlokit.lowering.emitters.reduction import Partials, Reduction
from hlokit.lowering.emitters.registers import Reg
from hlokit.lowering.emitters.scalar_ops import LOWERINGS
from hlokit.lowering.emitters.scatter.problem import Scatter
from hlokit.lowering.emitters.scatter.runs import Shares, combine_runs
from hlokit.lowering.emitters.scatter.table import Table, table_bytes
from hlokit.lowering.index import Index
from hlokit.lowering.positions import delinearize
from hlokit.runtime.description import DeviceDescription

MAX_SHARE = 1 << 20  # Far fewer than the 2^24 at which an f32 sum of like values stalls.
COPIES_BYTES = 32 * 1024  # 256 bins, once for each lane.
SYSTEM_SHARED_BYTES = 1024  # What CUDA takes for itself from a multiprocessor, for each block.


@dataclass(frozen=True)
class BinsPlan:
    """Lanes that are `copies` apart share their bins. With a copy each, the lanes of a warp never collide."""

    shares: Shares
    copies: int


def room_for_bins(target: DeviceDescription, arrays: int) -> int:
    """Each array is aligned, which may waste some bytes."""
    return target.shared_bytes_per_block - ACCESS_BYTES * arrays


def plan_bins(scatter: Scatter) -> BinsPlan | None:
    """None if the bins do not fit, or outnumber a block's updates so that merging them would be most of the work."""
    target = scatter.instruction.target
    nbytes = table_bytes(scatter.keys * scatter.width, scatter.elements)
    room = room_for_bins(target, len(scatter.outputs))
    resident = 2 if 2 * nbytes + SYSTEM_SHARED_BYTES <= room else 1
    shares = Shares.of(scatter, resident * target.multiprocessors, MAX_SHARE)
    replaces_initializing = shares.parts == 1 and not scatter.is_in_place
    if nbytes > room or scatter.keys > shares.size * (8 if replaces_initializing else 1):
        return None
    copies = min(WARP_SIZE, min(COPIES_BYTES, room // 2) // nbytes, shares.size // (4 * scatter.keys))
    return BinsPlan(shares, floor_power_of_two(copies))


def emit_bins(scatter: Scatter, mnemonics: list[str], plan: BinsPlan) -> None:
    instruction, shares, copies, size = scatter.instruction, plan.shares, plan.copies, scatter.keys * scatter.width
    merges_atomically = shares.parts > 1 and all(map(is_native, mnemonics, scatter.elements))
    if merges_atomically or not scatter.covers_outputs:
        scatter.initialize()

    def finish(kernel: Kernel, output: Index, values: Values) -> None:
        with scatter.rewriting(kernel, *delinearize(output, (scatter.batches, scatter.keys, scatter.width))) as total:
            scatter.combine(kernel, total, values)

    merging = Reduction(1, shares.parts, scatter.batches * size, [], Combiner(scatter.fusion, [scatter.op]), finish)
    partials = Partials.of(instruction, merging, 1 if merges_atomically else shares.parts)

    with instruction.kernel("scatter_bins", scatter.batches * shares.parts, shares.threads) as kernel:
        bins = Table(kernel, scatter, mnemonics, scatter.keys, copies)
        kernel.barrier()

        def add(key: Reg, values: Values) -> None:
            bins.add(scatter.index_of(key), values)

        combine_runs(kernel, scatter, mnemonics, shares, copies < WARP_SIZE, add)
        kernel.barrier()

        batch, part = kernel.block // shares.parts, kernel.block % shares.parts
        for item in kernel.block_loop(size):
            totals = list(map(partial(_fold_copies, item, copies), bins.ops, bins.arrays))
            if not merges_atomically:
                partials.store(kernel, batch * size + item, part, list(map(Reg.to, totals, scatter.accumulators)))
                continue
            place = scatter.place(batch, item // scatter.width, item % scatter.width)
            for mnemonic, storage, total, empty in zip(
                mnemonics, scatter.outputs, totals, bins.identities, strict=True
            ):
                with kernel.when(~same_bits(total, empty)):
                    combine_into(instruction.target, mnemonic, storage.buffer(kernel), storage.address(place), total)
    emit_reduction(instruction, partials.rest)


def _fold_copies(item: Index, copies: int, mnemonic: str, bins: Buffer) -> Reg:
    """Each thread starts at another copy, and so in another bank."""
    kernel = bins.kernel
    total = Locals(kernel, [bins.load(item * copies + kernel.thread % copies)])
    for step in kernel.loop(copies - 1):
        total.set([LOWERINGS[mnemonic](*total.get(), bins.load(item * copies + (kernel.thread + step + 1) % copies))])
    return total.get()[0]
