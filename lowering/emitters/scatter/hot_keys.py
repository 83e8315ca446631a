"""A table in shared memory whose slots go to the keys that come first. Frequent keys come early, so they get one."""

from hlokit.dialects.shapes import I32, ElementType
from hlokit.lowering.emitters.atomics import compare_and_swap
from hlokit.lowering.emitters.kernel import Kernel
from hlokit.lowering.emitters.memory import shared_buffer
from hlokit.lowering.emitters.registers import Reg, constant, select
from hlokit.lowering.emitters.scatter.problem import NO_KEY

NO_SLOT = -1
PROBES = 2  # With one, two frequent keys that share a slot would send all updates of the second to global memory.


class HotKeys:
    """`slots` is a power of two. A barrier must follow the constructor."""

    def __init__(self, kernel: Kernel, slots: int, key_type: ElementType) -> None:
        self.kernel, self.slots, self.keys = kernel, slots, shared_buffer(kernel, slots, key_type)
        self.keys.fill(constant(NO_KEY, key_type))

    def slot_of(self, key: Reg) -> Reg:
        """The slot that a key has or now takes, or NO_SLOT."""
        kernel, bits = self.kernel, max(self.slots.bit_length() - 1, 1)
        # Small keys keep their own slots. Folding in the high bits spreads keys that are a power of two apart.
        home = ((key ^ key >> bits ^ key >> 2 * bits) & self.slots - 1).to(I32)
        found, owner = kernel.local(I32), kernel.local(key.element)
        found.set(constant(NO_SLOT, I32))
        for probe in range(min(PROBES, self.slots)):
            with kernel.when(found.get() < 0):
                slot = kernel.index(home ^ probe, 0, self.slots - 1)
                owner.set(self.keys.load(slot))
                with kernel.when(owner.get() < 0):
                    previous = compare_and_swap(self.keys, slot, key.like(NO_KEY), key)
                    owner.set(select(previous < 0, key, previous))
                found.set(select(owner.get().equals(key), home ^ probe, NO_SLOT))
        return found.get()
