"""The steps of an executable. Each instruction of the program is one thunk, which may hold others."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hlokit.runtime.device import Device, Kernels

# Enqueues a thunk's work, given the address of each allocation.
Step = Callable[[list[int]], None]


class BufferSlice(NamedTuple):
    allocation: int
    offset: int
    nbytes: int
    name: str

    def address(self, allocations: list[int]) -> int:
        return allocations[self.allocation] + self.offset

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Thunk:
    location: str | None

    def bind(self, device: "Device", kernels: "Kernels") -> Step:
        """Do all that does not depend on a call's arguments."""
        raise NotImplementedError


@dataclass(frozen=True)
class KernelThunk(Thunk):
    name: str
    blocks: int
    threads: int
    shared_bytes: int
    arguments: tuple[BufferSlice, ...]

    def bind(self, device: "Device", kernels: "Kernels") -> Step:
        launch, places = kernels(self), [(each.allocation, each.offset) for each in self.arguments]
        return lambda allocations: launch(*[allocations[allocation] + offset for allocation, offset in places])

    def __str__(self) -> str:
        launch = f"{self.blocks} x {self.threads}" + f", {self.shared_bytes} B shared" * (self.shared_bytes > 0)
        return f"kernel {self.name} <{launch}> ({', '.join(map(str, self.arguments))})"


@dataclass(frozen=True)
class CopyThunk(Thunk):
    source: BufferSlice
    target: BufferSlice

    def bind(self, device: "Device", kernels: "Kernels") -> Step:
        source, target = self.source, self.target
        return lambda allocations: device.copy(target.address(allocations), source.address(allocations), target.nbytes)

    def __str__(self) -> str:
        return f"copy {self.source} to {self.target} ({self.target.nbytes} B)"


@dataclass(frozen=True)
class MemsetThunk(Thunk):
    target: BufferSlice
    pattern: bytes  # 1, 2 or 4 of them.

    def bind(self, device: "Device", kernels: "Kernels") -> Step:
        return lambda allocations: device.fill(self.target.address(allocations), self.pattern, self.target.nbytes)

    def __str__(self) -> str:
        return f"memset {self.target} to 0x{self.pattern[::-1].hex()} ({self.target.nbytes} B)"


@dataclass(frozen=True)
class SequentialThunk(Thunk):
    thunks: tuple[Thunk, ...]

    def bind(self, device: "Device", kernels: "Kernels") -> Step:
        steps = [thunk.bind(device, kernels) for thunk in self.thunks]

        def run(allocations: list[int]) -> None:
            for step in steps:
                step(allocations)

        return run

    def __str__(self) -> str:
        return "\n".join(["sequential", *(textwrap.indent(str(thunk), "  ") for thunk in self.thunks)])
