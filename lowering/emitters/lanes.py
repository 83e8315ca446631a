"""The emitter for loops with independent lanes: a thread runs all the iterations of one, with its state in registers.

What an iteration reads from memory seldom depends on more than a counter. A second copy of the counters runs ahead,
so that the loads of the next several iterations are in flight while the thread works on these.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import row_major, shape_of
from hlokit.dialects.traversal import blocks_of, body_ops, terminator, used_values
from hlokit.lowering.arithmetic import floor_power_of_two, round_up
from hlokit.lowering.emitters.dispatch import emit_fusion
from hlokit.lowering.emitters.elemental import Elemental
from hlokit.lowering.emitters.fusion_view import FusionView
from hlokit.lowering.emitters.instruction import Instruction
from hlokit.lowering.emitters.kernel import WARP_SIZE, Kernel, Locals
from hlokit.lowering.emitters.lane_analysis import LaneLoop, Split
from hlokit.lowering.emitters.memory import Storage, Window
from hlokit.lowering.emitters.registers import Reg, select
from hlokit.lowering.index import Index
from hlokit.lowering.loops import holds_loop, slices_of
from hlokit.lowering.positions import Read

AHEAD_WORDS = 32  # Of loads in flight, for each thread. As many again hold those of the iterations under way.
BUSY_AHEAD_WORDS = 8  # Enough where there are threads to fill the device.
UNROLLED_WORK = 256

State = dict[int, Locals]


@dataclass(frozen=True, eq=False)
class _Held(Storage):
    """A part of the state, of which a thread has its own lane's components."""

    split: Split
    components: list[Reg]
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def load(self, kernel: Kernel, address: Index) -> Reg:
        component = self.split.lane_and_component(address)[1].clamp(0, len(self.components) - 1)
        value = self.components[component.lo]
        for number in range(component.lo + 1, component.hi + 1):
            value = select(kernel.truth(component >= number), self.components[number], value)
        return value


def emit_lanes(instruction: Instruction, fusion: FusionView, loop: LaneLoop, outputs: Mapping[int, Storage]) -> None:
    """`outputs` has the storage of each result that is wanted."""
    op, target = loop.op, instruction.target
    read_back = [place for place, (update, _) in loop.stacked.items() if slices_of(update) and place not in outputs]
    outputs = dict(outputs)
    for place in read_back:
        shape = shape_of(op.operands[place])
        outputs[place] = replace(
            instruction.scratch(shape.size, shape.element), shape=shape, layout=row_major(shape.rank)
        )
    loop = replace(loop, stacked={place: each for place, each in loop.stacked.items() if place in outputs})
    for place in loop.stacked:
        emit_fusion(instruction, replace(fusion, outputs=[(op.operands[place], outputs[place])]))
    # Small blocks spread few lanes over all the multiprocessors.
    threads = min(
        instruction.block_threads, round_up(floor_power_of_two(loop.lanes // (2 * target.multiprocessors)), WARP_SIZE)
    )
    words = BUSY_AHEAD_WORDS if loop.lanes >= target.resident_threads // 2 else AHEAD_WORDS
    for kernel, lane in instruction.each_item("lanes", loop.lanes, threads):
        _Lane(kernel, replace(fusion, unrolls_fully=True), loop, outputs, lane).emit(words)


class _Lane:
    def __init__(
        self, kernel: Kernel, fusion: FusionView, loop: LaneLoop, outputs: Mapping[int, Storage], lane: Index
    ) -> None:
        self.kernel, self.fusion, self.loop, self.outputs, self.lane = kernel, fusion, loop, outputs, lane
        self.condition, self.body = blocks_of(loop.op)
        self.returned = list(terminator(self.body).operands)

    def emit(self, words_ahead: int) -> None:
        kernel, loop = self.kernel, self.loop
        state = self.start(list(loop.carried))
        counters, early = self.early_reads()
        words = sum(max(shape_of(value).element.itemsize // 4, 1) for value, _ in early)
        depth = floor_power_of_two(min(words_ahead // words, UNROLLED_WORK // loop.work)) if early else 1
        early = early if words <= words_ahead else []
        ahead = self.start(counters if early else [])

        def load_ahead() -> list[Reg]:
            values = []
            for _ in range(depth):
                with self.iteration(ahead) as elemental:
                    values += [elemental.at(*read) for read in early]
                    self.advance(elemental, ahead)
            return values

        queue = Locals(kernel, load_ahead())
        with kernel.repeat() as again:
            arrived = iter(queue.get())
            queue.set(load_ahead())
            for _ in range(depth):  # Once the condition fails, the state stays as it is, and so it fails again.
                with kernel.when(self.goes_on(state)), self.iteration(state) as elemental:
                    for read in early:
                        elemental.provide(*read, next(arrived))
                    self.step(elemental, state)
            again.set(self.goes_on(state))
        for place in state.keys() & self.outputs.keys():
            self.store(Elemental(kernel, self.fusion), self.outputs[place], loop.carried[place], state[place].get())

    def step(self, elemental: Elemental, state: State) -> None:
        """The stores come last, since the iteration may read what they overwrite."""
        stacked = self.loop.stacked
        slices = [self.components(elemental, update.update, split) for update, split in stacked.values()]
        for start in (start for update, _ in stacked.values() for start in update.starts):
            elemental.at(start, ())
        self.advance(elemental, state)
        for (place, (update, split)), components in zip(stacked.items(), slices, strict=True):
            whole = self.outputs[place]
            window = Window(whole.memref, split.shape, whole.layout, whole, tuple(update.starts))
            self.store(elemental, window, split, components)

    def early_reads(self) -> tuple[list[int], list[Read]]:
        """The parts of the state that depend on no load, and the loads that depend on nothing else."""
        needs: dict[ir.Value, set[int | None]] = {each: {place} for place, each in enumerate(self.body.arguments)}
        loads = {}
        for op in body_ops(self.body):
            found = set().union(*(needs.get(value, set()) for value in used_values(op)))
            if holds_loop(op):  # It might not end for a counter that is past the last iteration.
                found.add(None)
            if isinstance(op, mhlo.DynamicSliceOp | mhlo.GatherOp):
                loads[op.result], found = found, found | {None}
            needs.update(dict.fromkeys(op.results, found))
        counters = {
            place
            for place, split in self.loop.carried.items()
            if split.shape.size == 1 and needs.get(self.returned[place], set()) <= {place}
        }
        wanted = {value for value, found in loads.items() if found and found <= counters}
        roots = [read for _, read in self.loop.reads(self.lane)]
        reads = self.fusion.trace(
            roots, lambda op: op.results[0] not in wanted and not isinstance(op, _SOMETIMES_READING)
        )
        return sorted(counters), [(value, position) for value, position in reads if value in wanted]

    def components(self, elemental: Elemental, array: ir.Value, split: Split) -> list[Reg]:
        return [elemental.at(array, split.position(self.lane, each)) for each in range(split.components)]

    def start(self, places: list[int]) -> State:
        elemental, loop = Elemental(self.kernel, self.fusion), self.loop
        return {
            p: Locals(self.kernel, self.components(elemental, loop.op.operands[p], loop.carried[p])) for p in places
        }

    @contextmanager
    def iteration(self, state: State) -> Iterator[Elemental]:
        """The values of the loop's regions, for the state as it is now."""
        sources = {**self.fusion.sources, **{self.body.arguments[p]: self.outputs[p] for p in self.loop.stacked}}
        for place, variables in state.items():
            split, argument = self.loop.carried[place], self.body.arguments[place]
            held = _Held(argument, split.shape, row_major(split.shape.rank), split, variables.get())
            sources |= {argument: held, self.condition.arguments[place]: held}
        with self.kernel.scope():
            yield Elemental(self.kernel, replace(self.fusion, sources=sources))

    def advance(self, elemental: Elemental, state: State) -> None:
        for place, variables in state.items():
            variables.set(self.components(elemental, self.returned[place], self.loop.carried[place]))

    def goes_on(self, state: State) -> Reg:
        shape = shape_of(self.loop.predicate)
        with self.iteration(state) as elemental:
            return self.components(elemental, self.loop.predicate, Split(shape, shape.size))[0]

    def store(self, elemental: Elemental, storage: Storage, split: Split, components: list[Reg]) -> None:
        with self.kernel.when(self.lane < split.lanes):
            for number, value in enumerate(components):
                elemental.store(storage, split.position(self.lane, number), value)


# These read their operands at places that are out of bounds for some elements, or that only they know.
_SOMETIMES_READING = mhlo.PadOp | mhlo.ConcatenateOp | mhlo.ReduceOp | mhlo.DynamicSliceOp | mhlo.GatherOp
