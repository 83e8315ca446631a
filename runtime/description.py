"""What the compiler knows of a device."""

import re
from dataclasses import dataclass, fields, replace

from hlokit.errors import ArgumentError, CompileError


@dataclass(frozen=True)
class DeviceDescription:
    """Every heuristic reads this. The defaults describe an H100."""

    arch: str = "sm_90"
    multiprocessors: int = 132
    threads_per_multiprocessor: int = 2048
    threads_per_block: int = 1024
    shared_bytes_per_block: int = 227 * 1024
    l2_bytes: int = 50 * 1024 * 1024
    # What one multiprocessor streams while a kernel is launched. Less than this is not worth a second kernel.
    launch_bytes: int = 256 * 1024
    has_cublas: bool = True  # The emulator never has.

    def __post_init__(self) -> None:
        for each in fields(DeviceDescription):
            if type(value := getattr(self, each.name)) is not type(each.default):
                raise CompileError(f"a device's {each.name} must be of type {type(each.default).__name__}: {value!r}")
        if not re.fullmatch(r"sm_\d{2,3}", self.arch):
            raise CompileError(f"unsupported architecture '{self.arch}': write it as sm_90 is, with no suffix")
        if self.capability < 80:
            raise CompileError(f"unsupported architecture '{self.arch}': hlokit needs sm_80 or later")
        if self.threads_per_block not in (32, 64, 128, 256, 512, 1024):
            raise CompileError("a device's threads per block must be a power of two from 32 to 1024")
        if min(self.multiprocessors, self.threads_per_multiprocessor, self.l2_bytes, self.launch_bytes) < 1:
            raise CompileError("a device's sizes must be positive")
        if self.shared_bytes_per_block < 4096:
            raise CompileError("a device needs at least 4096 bytes of shared memory for each block")

    @property
    def capability(self) -> int:
        return int(self.arch.removeprefix("sm_"))

    @property
    def resident_threads(self) -> int:
        return self.multiprocessors * self.threads_per_multiprocessor

    @staticmethod
    def of(target: "DeviceDescription | str") -> "DeviceDescription":
        """What a user gives as a `target`."""
        if not isinstance(target, DeviceDescription | str):
            raise ArgumentError(f"target must be a DeviceDescription or a name such as 'sm_90', but got {target!r}")
        return DeviceDescription.for_arch(target) if isinstance(target, str) else target

    @staticmethod
    def for_arch(arch: str) -> "DeviceDescription":
        """A description whose kernels run on any device of an architecture."""
        shared_kib = {"sm_80": 163, "sm_87": 163, "sm_90": 227, "sm_100": 227, "sm_103": 227}.get(arch, 99)
        return replace(H100, arch=arch, shared_bytes_per_block=shared_kib * 1024)


H100 = DeviceDescription()

# Makes small inputs take the paths that large ones take on a real device.
TINY = DeviceDescription(
    multiprocessors=2,
    threads_per_multiprocessor=128,
    threads_per_block=64,
    shared_bytes_per_block=4096,
    l2_bytes=16384,
    launch_bytes=1024,
)
