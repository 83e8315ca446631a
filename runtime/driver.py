"""The CUDA driver, as the rest of the runtime calls it: one context, one stream, and errors as exceptions."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from cuda.bindings import driver

from hlokit.errors import DeviceError
from hlokit.runtime.device import OutOfMemory

T = TypeVar("T")
MIN_DRIVER_VERSION = 13


def gpu_is_present() -> bool:
    """Whether there is a GPU, usable or not. One that CUDA_VISIBLE_DEVICES hides does not count."""
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:  # There is no driver library.
        return any(Path("/dev").glob("nvidia[0-9]*"))
    return status not in (driver.CUresult.CUDA_ERROR_NO_DEVICE, driver.CUresult.CUDA_ERROR_STUB_LIBRARY)


def _failure(message: str) -> DeviceError:
    """The message has the name of the driver's status, or of cuBLAS's."""
    return (OutOfMemory if "OUT_OF_MEMORY" in message or "ALLOC_FAILED" in message else DeviceError)(message)


@contextmanager
def as_device_error(what: str) -> Iterator[None]:
    """The bindings and cuBLAS each have errors of their own."""
    try:
        yield
    except Exception as error:
        raise _failure(f"{what}: {error}") from error


class Driver:
    """Has each function of `cuda.bindings.driver`, for any thread, without the status. `unchecked` has them raw.

    The GPU is the calling thread's current one, or else the first. Its primary context is the one that PyTorch and
    JAX use too.
    """

    def __init__(self, api: Any, make_room: Callable[[], None]) -> None:
        self.unchecked, self._make_room = api, make_room
        self.capturing = threading.RLock()  # A call that orders the whole context would spoil a capture.
        self._checked("cuInit", 0)
        if (version := self._checked("cuDriverGetVersion") // 1000) < MIN_DRIVER_VERSION:
            raise DeviceError(f"the driver is for CUDA {version}, but hlokit needs {MIN_DRIVER_VERSION} or later")
        status, current = api.cuCtxGetDevice()
        self.device = self._checked("cuDeviceGet", 0) if status else current
        self.context = self._checked("cuDevicePrimaryCtxRetain", self.device)
        # A blocking stream is ordered with the default one, on which PyTorch and CuPy write to our inputs.
        self.stream = self.cuStreamCreate(driver.CUstream_flags.CU_STREAM_DEFAULT)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        setattr(self, name, call := partial(self.in_context, self._checked, name))
        return call

    def _checked(self, name: str, *arguments: object) -> Any:
        result = getattr(self.unchecked, name)(*arguments)
        if result[0]:
            raise _failure(f"{name} failed with {result[0].name}")
        return result[1] if len(result) == 2 else result[1:]

    def in_context(self, call: Callable[..., T], *arguments: object) -> T:
        """A thread with no context keeps ours. One with another gets it back: PyTorch takes that for its GPU."""
        current = self._checked("cuCtxGetCurrent")
        if int(current) == int(self.context):
            return call(*arguments)
        self._checked("cuCtxSetCurrent", self.context)
        try:
            return call(*arguments)
        finally:
            if int(current):
                self._checked("cuCtxSetCurrent", current)

    def with_room(self, call: Callable[..., T], *arguments: object) -> T:
        """Make a call that needs GPU memory. If there is none, free all that can be, and try again."""
        with suppress(OutOfMemory):
            return call(*arguments)
        self._make_room()
        return call(*arguments)

    def new_marker(self) -> Any:
        """An event that only orders work."""
        return self.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def wait_for_other_streams(self) -> bool:
        """Make our stream wait for all that they have been given so far. It cannot while one is being captured."""
        try:
            event = self.new_marker()
        except OutOfMemory:
            return False
        with self.capturing:
            (failure,) = self.in_context(self.unchecked.cuCtxRecordEvent, self.context, event)
        if not failure:
            self.cuStreamWaitEvent(self.stream, event, 0)
        self.cuEventDestroy(event)
        return not failure

    def launch_again(self, name: str, *arguments: object) -> None:
        """To learn from a failed launch that the thread lacks the context is cheaper than to set it each time."""
        self.with_room(getattr(self, name), *arguments)

    def release(self, *calls: tuple[Any, ...]) -> None:
        """Make calls, each a name and arguments, from a finalizer: on any thread, with no one to take an error."""
        if not sys.is_finalizing() and not self.unchecked.cuCtxPushCurrent(self.context)[0]:
            for name, *arguments in calls:
                getattr(self.unchecked, name)(*arguments)
            self.unchecked.cuCtxPopCurrent()

    def release_with(self, owner: object, *calls: tuple[Any, ...]) -> None:
        weakref.finalize(owner, self.release, *calls).atexit = False
