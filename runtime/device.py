"""What a device does, and which one to use."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from hlokit.errors import DeviceError
from hlokit.runtime.description import DeviceDescription
from hlokit.runtime.dlpack import CPU
from hlokit.runtime.program import Program
from hlokit.runtime.thunks import GemmThunk, KernelThunk, Replay, Step, Thunk
from hlokit.runtime.traffic import Traffic

# Gives the function that launches a thunk's kernel on the addresses of its arguments.
Kernels = Callable[[KernelThunk], Callable[..., None]]

# Kernels read whole aligned vectors of this size, so memory starts and ends on a multiple of it.
VECTOR_BYTES = 16


class OutOfMemory(DeviceError):
    """Unlike other failures, it may pass."""


class Memory:
    """Device memory, which lives as long as this object does."""

    __slots__ = ("address", "owner")

    def __init__(self, address: int, owner: object) -> None:
        self.address, self.owner = address, owner


class Device(ABC):
    """Work is done in the order in which any threads ask for it, though perhaps after the call returns."""

    name: str
    description: DeviceDescription
    dlpack_device: tuple[int, int] = CPU, 0
    dlpack_stream: int | None = None

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Memory that may be dropped while work on it is pending."""

    @abstractmethod
    def upload(self, address: int, host: np.ndarray) -> None:
        """The array is contiguous, and may change once this returns."""

    @abstractmethod
    def download(self, host: np.ndarray, address: int) -> None:
        """Wait, and fill a contiguous array."""

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    @abstractmethod
    def fill(self, target: int, pattern: bytes, nbytes: int) -> None: ...

    @abstractmethod
    def load(self, binary: bytes) -> Kernels: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def seconds_for(self, work: Callable[[], None]) -> float:
        """The time that the device takes over what `work` asks of it."""

    def check_can_run(self, program: Program) -> None:  # noqa: B027 (optional)
        """Refuse a program that was compiled for something else."""

    def measure(self, thunk: Thunk, step: Step, allocations: list[int]) -> tuple[float, list[Traffic] | None]:
        """Run a thunk's step. Gives its time, and its traffic if the device can count that."""
        return self.seconds_for(lambda: step(allocations)), None

    def gemm(self, thunk: GemmThunk) -> Callable[[int, int, int], None]:
        """The function that starts a matrix product, given the addresses of its operands and its result."""
        raise DeviceError(f"this program calls cuBLAS, which the {self.name} does not have", thunk.location)

    def replayer(self, thunks: Sequence[Thunk], kernels: Kernels) -> Replay:
        """The function to try before the thunks' steps."""
        return lambda allocations: False

    def keep_alive(self, owners: object) -> None:  # noqa: B027 (optional)
        """Hold on to another library's memory, and hold back its work, until the work asked for so far is done."""

    def hand_over(self, stream: int | None) -> None:  # noqa: B027 (optional)
        """Make another library's stream, as DLPack numbers them, wait for the work asked for so far."""

    def take_back(self, memory: Memory) -> None:  # noqa: B027 (optional)
        """Another library has let go of this memory, but its work on it may be pending. Any thread may call this."""


_started: dict[str, Device] = {}
_starting = threading.Lock()


def get_device(name: str | None = None) -> Device:
    """The device of that name, else the one in HLOKIT_DEVICE, else a GPU if there is one, else the emulator."""
    name = name or os.environ.get("HLOKIT_DEVICE") or "default"
    if name not in ("default", "cuda", "emulator"):
        raise DeviceError(f"unknown device '{name}': use 'cuda' or 'emulator'")
    with _starting:
        if name not in _started:
            device = _start(name)
            _started[name] = _started.setdefault(device.name, device)
    return _started[name]


def started_devices() -> set[Device]:
    with _starting:
        return set(_started.values())


def _start(name: str) -> Device:
    if name != "emulator":
        from hlokit.runtime import cuda, driver

        if driver.gpu_is_present():
            return _started.get("cuda") or cuda.CudaDevice()
        if name == "cuda":
            raise DeviceError("no NVIDIA GPU was found; device='emulator' runs the same kernels on the CPU")
    from hlokit.runtime.emulator import Emulator

    return Emulator()
