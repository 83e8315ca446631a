from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir

from hlokit.dialects import lmhlo, mhlo
from hlokit.dialects.declaration import create_op
from hlokit.dialects.diagnostics import located_at, op_error
from hlokit.dialects.literals import dense_attribute, dense_values
from hlokit.dialects.shapes import BOOL, SIGNED, Shape, layout_of, row_major, shape_of
from hlokit.dialects.traversal import (
    attributes_of,
    blocks_of,
    body_ops,
    clone_ops,
    functions,
    rebuild,
    terminator,
    top_level,
    update_function_type,
    walk,
)
from hlokit.lowering.emitters.instruction import KERNEL_MODULE, Instruction, flat_type
from hlokit.lowering.emitters.memory import Storage
from hlokit.lowering.emitters.registers import Reg, emit, index_constant, type_of
from hlokit.lowering.emitters.steps import emit_steps
from hlokit.lowering.formulas import signature
from hlokit.lowering.lmhlo.signature import read_roles, write_roles
from hlokit.lowering.pass_manager import Pass
from hlokit.lowering.target import is_at_gpu_stage


@dataclass(frozen=True)
class LegalizeToGpu(Pass, name="lhlo-legalize-to-gpu"):
    """Emit kernels for each fusion, or a copy or memset where that is all it does.

    An instruction that takes several steps becomes one `scf.execute_region`. Identical kernels are kept once.

    Requires: the guarantee of `lhlo-wrap-in-fusion`.
    Guarantees: no mhlo or lmhlo op is left. Buffers are flat, integers are signless, and a bool is an i8.
    """

    def run(self, module: ir.Module) -> None:
        if not is_at_gpu_stage(module):
            _Legalizer(module).run()


class _Legalizer:
    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.old_globals = top_level(module, "memref.global")
        self.globals: dict[ir.Attribute, str] = {}
        self.storages: dict[ir.Value, Storage] = {}
        self.read_only: set[ir.Value] = set()
        self.emitted: dict[Hashable, tuple[list[ir.Value], list[ir.OpView]]] = {}  # A fusion's buffers and host ops.
        with ir.InsertionPoint.at_block_begin(module.body):
            self.kernels = create_op("gpu.module", attributes={"sym_name": ir.StringAttr.get(KERNEL_MODULE)}, regions=1)
        self.instruction = Instruction(module, self.kernels.regions[0].blocks.append())

    def run(self) -> None:
        self.module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
        for function in functions(self.module).values():
            if not function.is_external:
                self.legalize_function(function)
        for op in self.old_globals:
            op.erase()

    def legalize_function(self, function: ir.OpView) -> None:
        if function.type.results or not all(isinstance(type_, ir.MemRefType) for type_ in function.type.inputs):
            raise op_error(function, "must take only memrefs and return nothing: its results are arguments it writes")
        roles, end = read_roles(function), terminator(function.entry_block)
        for argument, role in zip(function.arguments, roles, strict=True):
            self.flatten(argument)
            if role.result is None and not role.is_donated:
                self.read_only.add(argument)
        self.legalize_block(function.entry_block)
        rebuild(end, "func.return")
        end.erase()
        update_function_type(function)
        write_roles(function, roles)

    def flatten(self, memref: ir.Value) -> None:
        self.storages[memref] = storage = Storage(memref, shape_of(memref), layout_of(memref.type))
        memref.set_type(flat_type(storage.shape))

    def legalize_op(self, op: ir.OpView) -> None:
        name = op.operation.name
        if isinstance(op, lmhlo.FusionOp):
            self.legalize_fusion(op)
            op.erase()
        elif isinstance(op, lmhlo.ControlFlowOp):
            self.legalize_control_flow(op)
            op.erase()
        elif name == "memref.alloc":
            self.flatten(op.result)
        elif name == "memref.dealloc":
            op.erase()
        elif name == "memref.get_global":
            value = ir.SymbolTable(self.module.operation)[op.attributes["name"].value].attributes.get("initial_value")
            if not isinstance(value, ir.DenseElementsAttr):
                raise op_error(op, "needs a global with dense elements as its initial value")
            storage = self.constant_storage(value)
            op.result.replace_all_uses_with(storage.memref)
            op.erase()
        else:
            hint = ": run lhlo-wrap-in-fusion first" if isinstance(op, lmhlo.BufferOp) else ""
            raise op_error(op, f"is not supported in a function on buffers{hint}")

    def constant_storage(self, value: ir.Attribute) -> Storage:
        shape = shape_of(value.type)
        if value not in self.globals:
            self.globals[value] = name = f"hlokit_constant_{len(self.globals)}"
            element = shape.element if shape.element.is_float else SIGNED[8 * shape.element.itemsize]
            attributes = {
                "sym_name": ir.StringAttr.get(name),
                "sym_visibility": ir.StringAttr.get("private"),
                "type": ir.TypeAttr.get(flat_type(shape)),
                "initial_value": dense_attribute(
                    dense_values(value).view(element.dtype), Shape((shape.size,), element)
                ),
                "constant": ir.UnitAttr.get(),
            }
            with ir.InsertionPoint(self.kernels):
                create_op("memref.global", attributes=attributes)
        symbol = {"name": ir.FlatSymbolRefAttr.get(self.globals[value])}
        memref = create_op("memref.get_global", results=[flat_type(shape)], attributes=symbol).result
        self.storages[memref] = Storage(memref, shape, row_major(shape.rank))
        self.read_only.add(memref)
        return self.storages[memref]

    def legalize_fusion(self, fusion: lmhlo.FusionOp) -> None:
        """A fusion that differs from an earlier one only in its buffers gets a copy of that one's launches."""
        for store in fusion.stores:
            store.require(
                store.memref not in self.read_only, "writes to a constant, or to a parameter that is no result"
            )
        memrefs = list(dict.fromkeys(op.memref for op in (*fusion.loads, *fusion.stores)))
        arrays = [(self.storages[memref].shape, self.storages[memref].layout) for memref in memrefs]
        key = signature(fusion, {memref: number for number, memref in enumerate(memrefs)}), *arrays
        if key in self.emitted:
            earlier_memrefs, ops = self.emitted[key]
            self.repeat(ops, dict(zip(earlier_memrefs, memrefs, strict=True)))
        else:
            try:
                with _one_instruction() as ops:
                    self.emit_fusion(fusion)
            except RecursionError:  # `hlo-fusion` makes none like it.
                raise op_error(fusion, "nests too many pads, concatenates and gathers: split it") from None
            self.emitted[key] = memrefs, ops

    def repeat(self, ops: list[ir.OpView], mapping: dict[ir.Value, ir.Value]) -> None:
        for copy in clone_ops(ops, mapping):
            for op in copy, *walk(copy):
                op.operation.location = ir.Location.current
                if op.operation.name == "gpu.launch_func":
                    self.instruction.kernels.mark_reused(op.attributes["kernel"].value[-1])

    def emit_fusion(self, fusion: lmhlo.FusionOp) -> None:
        ops = list(walk(fusion))
        sources = {load.result: self.storages[load.memref] for load in fusion.loads}
        for op in ops:
            if isinstance(op, mhlo.ConstantOp) and not op.value.is_splat:
                sources[op.result] = self.constant_storage(op.value)
        emit_steps(
            self.instruction, [(store.tensor, self.storages[store.memref]) for store in fusion.stores], sources, ops
        )

    def legalize_block(self, block: ir.Block) -> None:
        for op in body_ops(block):
            with ir.InsertionPoint(op), located_at(op.location):
                self.legalize_op(op)

    def legalize_control_flow(self, op: lmhlo.ControlFlowOp) -> None:
        """As scf, on the host. A load there from a device's buffer waits for the device."""

        def load_selector() -> Reg:
            return Reg.of(emit("memref.load", op.selector.type.element_type, op.selector, index_constant(0)))

        blocks = blocks_of(op)
        if isinstance(op, lmhlo.WhileOp):
            new = create_op("scf.while", attributes=attributes_of(op) if op.trip_count >= 0 else {}, regions=2)
        elif isinstance(op, lmhlo.IfOp):
            new = create_op("scf.if", [load_selector().to(BOOL).value], regions=2)
        else:
            index = emit("arith.index_cast", type_of("index"), load_selector().value)
            cases = {"cases": ir.DenseI64ArrayAttr.get(list(range(len(blocks) - 1)))}
            new, blocks = create_op("scf.index_switch", [index], [], cases, len(blocks)), [blocks[-1], *blocks[:-1]]
        for number, (block, region) in enumerate(zip(blocks, new.regions, strict=True)):
            self.legalize_block(block)
            terminator(block).erase()
            with ir.InsertionPoint(block):
                is_condition = isinstance(op, lmhlo.WhileOp) and number == 0
                create_op(*(("scf.condition", [load_selector().to(BOOL).value]) if is_condition else ("scf.yield",)))
            block.append_to(region)


@contextmanager
def _one_instruction() -> Iterator[list[ir.OpView]]:
    """Keep the ops made inside in a region of their own, if more than one of them becomes a thunk.

    Afterwards the list has what was added to the enclosing block.
    """
    sequence = create_op("scf.execute_region", regions=1)
    block = sequence.regions[0].blocks.append()
    added = [sequence]
    with ir.InsertionPoint(block):
        yield added
        create_op("scf.yield")
    ops = body_ops(block)
    if sum(op.operation.name.startswith(("gpu.", "hlogpu.")) for op in ops) <= 1:
        for op in ops:
            op.move_before(sequence)
        added[:] = ops
        sequence.erase()
