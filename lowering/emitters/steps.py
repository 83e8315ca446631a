"""The steps of one instruction: which of a fusion's outputs are made together, and which need scratch memory first."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import shape_of
from hlokit.dialects.traversal import producer
from hlokit.lowering.emitters.dispatch import emit_fusion
from hlokit.lowering.emitters.fusion_view import FusionView
from hlokit.lowering.emitters.instruction import Instruction
from hlokit.lowering.emitters.memory import Storage, Window
from hlokit.lowering.emitters.scatter.dispatch import emit_scatter

Outputs = list[tuple[ir.Value, Storage]]


def emit_steps(
    instruction: Instruction, outputs: Outputs, sources: Mapping[ir.Value, Storage], ops: list[ir.OpView]
) -> None:
    groups: dict[object, Outputs] = defaultdict(list)
    for value, storage in outputs:
        if storage.shape.size:
            op = producer(value)
            groups[op.results[0] if isinstance(op, mhlo.UpdatingOp) else storage.shape.size].append((value, storage))

    copies = []
    for group in groups.values():
        view, op = FusionView(group, sources, ops), group[0][0].owner
        is_update = isinstance(op, mhlo.UpdatingOp)
        for place, (value, storage) in enumerate(group):
            if storage in sources.values():
                is_safe = _is_only_target(view, value, storage) if is_update else not view.reads_elsewhere(storage)
                if len(groups) > 1 or not is_safe:
                    group[place] = value, instruction.scratch_like(storage)
                    copies.append((group[place][1], storage))
        if is_update:
            _emit_update(instruction, view, op)
        else:
            emit_fusion(instruction, view)
    for source, target in copies:
        instruction.copy(source, target)


def _is_only_target(view: FusionView, result: ir.Value, storage: Storage) -> bool:
    """Whether an update reads the buffer that it writes only as the array to update."""
    target = result.owner.targets[result.result_number]
    return [value for value, each in view.sources.items() if each == storage] == [target] and len(
        list(target.uses)
    ) == 1


def _emit_update(instruction: Instruction, view: FusionView, op: mhlo.UpdatingOp) -> None:
    # A result that is not stored is still needed while the others are made. One that is stored twice is copied.
    first_stores = dict(reversed(view.outputs))
    storages = [
        first_stores.get(result) or instruction.scratch_like(view.outputs[0][1], shape_of(result).element)
        for result in op.results
    ]
    if isinstance(op, mhlo.ScatterOp) and shape_of(op.updates[0]).size:
        emit_scatter(instruction, view, op, storages)
    else:
        for target, storage in zip(op.targets, storages, strict=True):
            emit_fusion(instruction, replace(view, outputs=[(target, storage)]))
        if isinstance(op, mhlo.DynamicUpdateSliceOp) and shape_of(op.update).size:
            [whole] = storages
            window = Window(whole.memref, shape_of(op.update), whole.layout, whole, tuple(op.starts))
            emit_fusion(instruction, replace(view, outputs=[(op.update, window)]))
    for value, storage in view.outputs:
        if storage != first_stores[value]:
            emit_fusion(instruction, FusionView([(value, storage)], first_stores, [op]))
