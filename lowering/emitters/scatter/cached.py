"""Scatters into many keys: the frequent ones are combined in shared memory, and the rest by global atomics."""

from hlokit.lowering.emitters.atomics import combine_into
from hlokit.lowering.emitters.combiner import Values
from hlokit.lowering.emitters.dispatch import emit_fusion
from hlokit.lowering.emitters.fusion_view import FusionView
from hlokit.lowering.emitters.registers import Reg, from_lanes
from hlokit.lowering.emitters.scatter.hot_keys import HotKeys
from hlokit.lowering.emitters.scatter.problem import Scatter
from hlokit.lowering.emitters.scatter.runs import Shares, combine_runs
from hlokit.lowering.emitters.scatter.table import Table, table_bytes
from hlokit.lowering.index import lane

MAX_SHARE = 1 << 18  # Each block starts with an empty table, which so follows keys that change along the way.


def rounds_in_place(scatter: Scatter, mnemonics: list[str]) -> list[bool]:
    """For each array, whether atomics on it would round a sum or product to 16 bits at each update."""
    pairs = zip(mnemonics, scatter.elements, scatter.accumulators, strict=True)
    return [element is not wide and mnemonic in ("add", "multiply") for mnemonic, element, wide in pairs]


def emit_cached(scatter: Scatter, mnemonics: list[str]) -> None:
    instruction, target, width = scatter.instruction, scatter.instruction.target, scatter.width
    sinks = [
        instruction.scratch_like(storage, wide) if rounds else storage
        for storage, wide, rounds in zip(
            scatter.outputs, scatter.accumulators, rounds_in_place(scatter, mnemonics), strict=True
        )
    ]
    scatter.initialize(sinks)
    shares = Shares.of(scatter, target.multiprocessors, MAX_SHARE)
    room = target.shared_bytes_per_block

    with instruction.kernel("scatter_cached", scatter.batches * shares.parts, shares.threads) as kernel:
        row_bytes = table_bytes(scatter.width, scatter.elements)
        hot = HotKeys(kernel, scatter.key_type, scatter.keys, shares.size, row_bytes, room)
        cached = Table(kernel, scatter, mnemonics, hot.size)
        kernel.barrier()

        def add_to_outputs(key: Reg, values: Values) -> None:
            place = scatter.place(kernel.block // shares.parts, scatter.index_of(key), lane(width))
            for array, (mnemonic, sink) in enumerate(zip(mnemonics, sinks, strict=True)):
                row = from_lanes(values[array * width : (array + 1) * width])
                combine_into(target, mnemonic, sink.buffer(kernel), sink.address(place), row)

        def add(key: Reg, values: Values) -> None:
            slot = hot.slot_of(key)
            for has_slot in kernel.branches(slot >= 0):
                if has_slot:
                    cached.add(kernel.index(slot, 0, hot.size - 1), values)
                else:
                    add_to_outputs(key, values)

        combine_runs(kernel, scatter, mnemonics, shares, True, add)
        kernel.barrier()
        for slot in kernel.block_loop(hot.size):
            with kernel.when((key := hot.keys.load(slot)) >= 0):
                row = [array.load(slot * width + column) for array in cached.arrays for column in range(width)]
                add_to_outputs(key, row)

    for result, sink, storage in zip(scatter.op.results, sinks, scatter.outputs, strict=True):
        if sink != storage:
            emit_fusion(instruction, FusionView([(result, storage)], {result: sink}, [scatter.op]))
