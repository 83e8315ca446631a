"""The CUDA device: one stream, on which work is launched step by step or as a graph."""

import gc
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from cuda.bindings import driver

from hlokit.errors import DeviceError
from hlokit.runtime.cuda_module import Module
from hlokit.runtime.description import DeviceDescription
from hlokit.runtime.device import Device, Kernels, Memory, OutOfMemory
from hlokit.runtime.dlpack import CUDA
from hlokit.runtime.driver import Driver, as_device_error
from hlokit.runtime.graph import Graph, node_count
from hlokit.runtime.graph_cache import GraphCache
from hlokit.runtime.memory_pool import MemoryPool
from hlokit.runtime.program import Program
from hlokit.runtime.thunks import GemmThunk, KernelThunk, Replay, Thunk, walk_thunks

if TYPE_CHECKING:
    from hlokit.runtime.cublas import Cublas

# DLPack's numbers for no stream at all, and for the default one, which waits for ours anyway.
_NEED_NO_WAIT = None, -1, 0, 1


class CudaDevice(Device):
    name = "cuda"

    def __init__(self, api: Any = driver) -> None:
        with as_device_error("the GPU is unusable (device='emulator' runs without it)"):
            self.driver = cuda = Driver(api, self._make_room)
            self.description = self._describe()
            self.pool = MemoryPool(cuda)
        self.stream, self.dlpack_stream, self.dlpack_device = cuda.stream, int(cuda.stream), (CUDA, int(cuda.device))
        self._memsets = {1: cuda.cuMemsetD8Async, 2: cuda.cuMemsetD16Async, 4: cuda.cuMemsetD32Async}
        self._borrowed: deque[tuple[Any, object]] = deque()  # Each with the event after which it can go.
        self._borrowing = threading.RLock()  # A producer's deleter runs under it, and may do anything.
        self._libraries: dict[bool, Cublas] = {}  # By whether it is the one for graphs.

    def _describe(self) -> DeviceDescription:
        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return self.driver.cuDeviceGetAttribute(which, self.driver.device)

        return replace(
            DeviceDescription(f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}"),
            multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
            threads_per_multiprocessor=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
            shared_bytes_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            l2_bytes=attribute("L2_CACHE_SIZE"),
        )

    def allocate(self, nbytes: int) -> Memory:
        return self.pool.allocate(nbytes)

    def _make_room(self) -> None:
        gc.collect()  # Arrays may be held only by cycles.
        self.synchronize()  # This lets go of what was lent or borrowed.
        self.pool.trim()

    def upload(self, address: int, host: np.ndarray) -> None:
        if host.nbytes in self._memsets:  # A scalar then waits for nothing.
            return self.fill(address, host.tobytes(), host.nbytes)
        self.driver.cuMemcpyHtoDAsync(address, host.ctypes.data, host.nbytes, self.stream)
        self.synchronize()  # From pinned memory, the copy would still be reading after the call.

    def download(self, host: np.ndarray, address: int) -> None:
        self.driver.cuMemcpyDtoHAsync(host.ctypes.data, address, host.nbytes, self.stream)
        self.synchronize()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self.driver.cuMemcpyDtoDAsync(target, source, nbytes, self.stream)

    def fill(self, target: int, pattern: bytes, nbytes: int) -> None:
        self._memsets[len(pattern)](target, int.from_bytes(pattern, "little"), nbytes // len(pattern), self.stream)

    def check_can_run(self, program: Program) -> None:
        """A cubin runs on later GPUs of its own major version only."""
        own, wanted = self.description, DeviceDescription(program.arch or self.description.arch)
        if wanted.capability // 10 != own.capability // 10 or wanted.capability > own.capability:
            raise DeviceError(f"this program was compiled for {wanted.arch}, but the GPU is {own.arch}")
        for thunk in walk_thunks(program.thunks):
            if isinstance(thunk, KernelThunk) and thunk.shared_bytes > own.shared_bytes_per_block:
                sizes = f"{thunk.shared_bytes} bytes of shared memory, but the GPU has {own.shared_bytes_per_block}"
                raise DeviceError(f"kernel {thunk.name} needs {sizes}: compile for {own.arch}", thunk.location)

    def load(self, binary: bytes) -> Kernels:
        return Module(self.driver, binary)

    def replayer(self, thunks: Sequence[Thunk], kernels: Kernels) -> Replay:
        return GraphCache(self.driver, partial(Graph, self, cast(Module, kernels), thunks), node_count(thunks)).replay

    def cublas(self, for_graphs: bool) -> "Cublas":
        from hlokit.runtime.cublas import WORKSPACE_BYTES, Cublas  # Slow to load, and most programs do without.

        cuda = self.driver
        with cuda.capturing:  # Starting it synchronizes the context.
            if for_graphs not in self._libraries:
                workspace = self.allocate(WORKSPACE_BYTES)
                self._libraries[for_graphs] = cuda.with_room(cuda.in_context, Cublas, cuda, workspace, for_graphs)
        return self._libraries[for_graphs]

    def gemm(self, thunk: GemmThunk) -> Callable[[int, int, int], None]:
        return partial(self.driver.with_room, self.driver.in_context, self.cublas(for_graphs=False).gemm(thunk))

    def synchronize(self) -> None:
        if self.pool.returned:
            self.pool.reclaim()
        self.driver.cuStreamSynchronize(self.stream)
        self._release_finished()

    def seconds_for(self, work: Callable[[], None]) -> float:
        with ExitStack() as cleanup:
            start, end = (self._new_timer(cleanup) for _ in range(2))
            self.driver.cuEventRecord(start, self.stream)
            work()
            self.driver.cuEventRecord(end, self.stream)
            self.synchronize()
            return self.driver.cuEventElapsedTime(start, end) / 1000

    def _new_timer(self, cleanup: ExitStack) -> Any:
        event = self.driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DEFAULT)
        cleanup.callback(self.driver.release, ("cuEventDestroy", event))
        return event

    def keep_alive(self, owners: object) -> None:
        """DLPack does not tell on which stream the producer will next write, so all of them wait."""
        try:
            event = self.driver.new_marker()
        except OutOfMemory:
            return self.synchronize()
        self.driver.cuEventRecord(event, self.stream)
        with self.driver.capturing:
            (failure,) = self.driver.in_context(self.driver.unchecked.cuCtxWaitEvent, self.driver.context, event)
        self._borrowed.append((event, owners))
        if failure:
            self.synchronize()
        self._release_finished()

    def hand_over(self, stream: int | None) -> None:
        if stream not in _NEED_NO_WAIT and stream != self.dlpack_stream:
            event = self.driver.new_marker()
            try:
                self.driver.cuEventRecord(event, self.stream)
                self.driver.cuStreamWaitEvent(driver.CUstream(stream), event, 0)
            finally:
                self.driver.cuEventDestroy(event)

    def take_back(self, memory: Memory) -> None:
        """The caller may be one of the driver's callbacks, which must not call the driver."""
        self.pool.returned.add(memory)

    def _release_finished(self) -> None:
        cuda = self.driver
        with self._borrowing:
            while self._borrowed and not cuda.in_context(cuda.unchecked.cuEventQuery, self._borrowed[0][0])[0]:
                cuda.cuEventDestroy(self._borrowed.popleft()[0])
