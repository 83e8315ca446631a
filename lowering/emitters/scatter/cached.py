"""Scatters into many keys: the frequent ones are combined in shared memory, and the rest by global atomics."""

from hlokit.lowering.emitters.atomics import combine_into
from hlokit.lowering.emitters.combiner import Values
from hlokit.lowering.emitters.dispatch import emit_fusion
from hlokit.lowering.emitters.fusion_view import FusionView
from hlokit.lowering.emitters.memory import shared_buffer
from hlokit.lowering.emitters.registers import Reg, from_lanes
from hlokit.lowering.emitters.scatter.bins import identity, word_op
from hlokit.lowering.emitters.scatter.hot_keys import HotKeys
from hlokit.lowering.emitters.scatter.problem import Scatter
from hlokit.lowering.emitters.scatter.runs import Shares, combine_runs, word_type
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
    slot_bytes = width * sum(word_type(element).itemsize for element in scatter.elements)

    with instruction.kernel("scatter_cached", scatter.batches * shares.parts, shares.threads) as kernel:
        hot = HotKeys(kernel, scatter.key_type, scatter.keys, shares.size, slot_bytes, target.shared_bytes_per_block)
        slots = hot.size
        cached = [shared_buffer(kernel, slots * width, word_type(element)) for element in scatter.elements]
        for array, buffer in enumerate(cached):
            buffer.fill(identity(mnemonics[array], scatter, array))
        kernel.barrier()

        def add_to_outputs(key: Reg, values: Values) -> None:
            place = scatter.place(kernel.block // shares.parts, scatter.index_of(key), lane(width))
            for array, (mnemonic, sink) in enumerate(zip(mnemonics, sinks, strict=True)):
                row = from_lanes(values[array * width : (array + 1) * width])
                combine_into(target, mnemonic, sink.buffer(kernel), sink.address(place), row)

        def add(key: Reg, values: Values) -> None:
            slot = hot.slot_of(key)
            for has_slot in kernel.branches(slot >= 0):
                if not has_slot:
                    add_to_outputs(key, values)
                for place, value in enumerate(values if has_slot else []):
                    array, column = divmod(place, width)
                    address = kernel.index(slot, 0, slots - 1) * width + column
                    combine_into(target, word_op(mnemonics[array], scatter, array), cached[array], address, value)

        combine_runs(kernel, scatter, mnemonics, shares, True, add)
        kernel.barrier()
        for slot in kernel.block_loop(slots):
            with kernel.when((key := hot.keys.load(slot)) >= 0):
                add_to_outputs(
                    key, [buffer.load(slot * width + column) for buffer in cached for column in range(width)]
                )

    for result, sink, storage in zip(scatter.op.results, sinks, scatter.outputs, strict=True):
        if sink != storage:
            emit_fusion(instruction, FusionView([(result, storage)], {result: sink}, [scatter.op]))
