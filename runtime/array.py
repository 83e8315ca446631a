"""Arrays on a device, and how other arrays get there."""

import cmath
import ctypes
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

import numpy as np

from hlokit.errors import ArgumentError, HlokitError
from hlokit.runtime import dlpack
from hlokit.runtime.device import VECTOR_BYTES, Device, Memory, get_device
from hlokit.runtime.program import ArraySpec

PYTHON_NUMBERS = bool, int, float, complex
_MOST_SHOWN = 1000  # Elements that a repr will fetch.


def _on_host(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda array, other: compare(np.asarray(array), other)


class DeviceArray:
    """An array in a device's memory. `np.asarray` waits for it and copies it to the host, and DLPack shares it."""

    __slots__ = ("_memory", "address", "device", "is_borrowed", "is_lent", "ready_on", "spec", "weak_type")

    def __init__(self, device: Device, spec: ArraySpec, memory: Memory, is_borrowed: bool = False) -> None:
        self.device, self.spec, self.is_borrowed = device, spec, is_borrowed
        self.is_lent = False  # Whether it has ever gone to another library.
        self.weak_type = False  # As in JAX. Only hlokit.jit heeds it.
        self._memory: Memory | None = memory
        # For the fast path of a call: the device on which nothing but the address is needed, if there is one.
        self.ready_on, self.address = None if is_borrowed else device, memory.address

    @property
    def memory(self) -> Memory:
        if self._memory is None:
            raise ArgumentError(f"this {self.spec} array was donated to an earlier call, which used it up")
        return self._memory

    def give_up(self) -> "DeviceArray":
        """Move the memory to a new array, which may be overwritten, and leave this one unusable."""
        heir = DeviceArray(self.device, self.spec, self.memory)
        self._memory = self.ready_on = None
        return heir

    def copy(self) -> "DeviceArray":
        memory = self.device.allocate(self.nbytes)
        self.device.copy(memory.address, self.memory.address, self.nbytes)
        if self.is_borrowed:
            self.device.keep_alive(self)
        copy = DeviceArray(self.device, self.spec, memory)
        copy.weak_type = self.weak_type
        return copy

    __copy__ = copy  # One that shared the memory would change when this one is donated.

    def __deepcopy__(self, memo: object) -> "DeviceArray":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (np.asarray(self), self.weak_type)

    def block_until_ready(self) -> "DeviceArray":
        self.device.synchronize()
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def dtype(self) -> np.dtype:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def size(self) -> int:
        return prod(self.spec.shape)

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a DeviceArray cannot be read on the host without a copy")
        major_first = self.spec.layout[::-1]
        host = np.empty([self.shape[dimension] for dimension in major_first], self.dtype)
        self.device.download(host, self.memory.address)
        return np.asarray(host.transpose(np.argsort(major_first)), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The array API's protocol, with its errors. The consumer's stream is made to wait for the array."""
        own, host = self.device.dlpack_device, (dlpack.CPU, 0)
        wanted = tuple(dl_device or own)
        if self.dtype.name not in dlpack.TYPE_CODES:
            raise BufferError(f"an array of {self.dtype} cannot be shared through DLPack: use np.asarray")
        if wanted != own and (wanted != host or copy is False):
            raise BufferError(f"an array on DLPack's device {own} cannot be shared with {wanted}")
        if stream is not None and (type(stream) is not int or stream < -1 or (wanted == host and stream != -1)):
            raise ValueError(f"{stream!r} is not a stream of DLPack's device {wanted}")
        if wanted != own:
            fetched = np.asarray(self)
            return dlpack.make_capsule(fetched.ctypes.data, self.spec, host, lambda: fetched, max_version, True)
        array = self.copy() if copy else self
        on_return, array.is_lent = partial(self.device.take_back, array.memory), True
        self.device.hand_over(stream)
        return dlpack.make_capsule(array.address, self.spec, own, on_return, max_version, bool(copy))

    def item(self) -> Any:
        return np.asarray(self).item()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no dimensions has no length")
        return self.shape[0]

    __eq__, __ne__ = _on_host(operator.eq), _on_host(operator.ne)  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = map(_on_host, (operator.lt, operator.le, operator.gt, operator.ge))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, form: str) -> str:
        return format(self.item(), form) if form else str(self)

    def __repr__(self) -> str:
        """It waits for a small array, to show its values."""
        start, rest = "DeviceArray(", f"{self.spec}, device={self.device.name!r})"
        if self._memory is None:
            return f"{start}<donated>, {rest}"
        if self.size > _MOST_SHOWN:
            return start + rest
        return f"{start}{np.array2string(np.asarray(self), separator=', ', prefix=start)}, {rest}"


def _unpickled(host: np.ndarray, weak_type: bool) -> DeviceArray:
    """Pickles name this function, so it stays here. The array goes to the default device."""
    array = place(host, get_device(), ArraySpec.row_major(host.shape, host.dtype))
    array.weak_type = weak_type
    return array


def builtin_dtype(dtype: np.dtype) -> np.dtype:
    """The type itself, or for one of ml_dtypes', one of NumPy's own that holds all its values."""
    if dtype.type.__module__ == "numpy":
        return dtype
    return np.dtype({"int4": np.int8, "uint4": np.uint8}.get(dtype.name, np.float32))


def python_scalar(number: Any, dtype: np.dtype) -> np.ndarray:
    """A Python number has no width of its own, so it takes the given type if it is of that kind and fits."""
    kind = builtin_dtype(dtype).kind
    if kind not in {bool: "b", int: "iufc", float: "fc", complex: "c"}[type(number)]:
        return np.array(number)
    with suppress(OverflowError):
        if kind in "biu":
            array = np.array(number, dtype)
            fits = int(array) == number
        else:
            with np.errstate(over="ignore"):
                array = np.array(float(number) if kind == "f" else number, dtype)
            fits = cmath.isfinite(array.item()) or not cmath.isfinite(number)
        if fits:
            return array
    raise ArgumentError(f"{number} does not fit in {dtype}")


def as_array(value: object) -> DeviceArray | np.ndarray:
    """Any array that hlokit takes, where it is. One on the GPU is shared if it is contiguous and aligned."""
    if isinstance(value, DeviceArray):
        return value
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.isMaskedArray(value):
        raise ArgumentError("a masked array would lose its mask: pass its filled() values")
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) and not _needs_numpy(value):
            return _from_dlpack(value)
        host = np.asarray(value)
    except HlokitError:
        raise
    except Exception as error:  # Each library refuses in its own way.
        raise ArgumentError(f"cannot read this {type(value).__name__} as an array: {error}") from error
    if host.dtype.kind in "OSUMm" or host.dtype.names:
        raise ArgumentError(f"expected an array of numbers, but got {type(value).__name__}")
    return host if host.dtype.isnative else host.astype(host.dtype.newbyteorder("="))


def _needs_numpy(value: object) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.name not in dlpack.TYPE_CODES


def _from_dlpack(value: Any) -> DeviceArray | np.ndarray:
    if hasattr(value, "resolve_neg"):  # PyTorch negates some tensors lazily, and exports them without their sign.
        value = value.resolve_neg()
    kind, ordinal = value.__dlpack_device__()
    if kind not in (dlpack.CPU, dlpack.CUDA_HOST, dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise ArgumentError(f"the array is neither on the host nor on an NVIDIA GPU: DLPack's device type is {kind}")
    gpu = get_device("cuda") if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED) else None
    if gpu and kind == dlpack.CUDA and ordinal != gpu.dlpack_device[1]:  # Managed memory always says 0.
        raise ArgumentError(f"the array is on GPU {ordinal}, but hlokit runs on GPU {gpu.dlpack_device[1]}")
    view = dlpack.view_of(value, gpu.dlpack_stream if gpu else None)
    spec = view.spec
    if spec.nbytes == 0:
        return np.empty(spec.shape, spec.dtype)
    if gpu and view.is_dense:
        array = DeviceArray(gpu, spec, Memory(view.address, view.capsule), is_borrowed=True)
        return array.copy() if view.address % VECTOR_BYTES else array
    if gpu:
        with suppress(ImportError):  # A saved executable may run where there is no compiler.
            from hlokit.conversions import densified

            return densified(view, gpu)
    extent = view.extent
    raw = np.empty(len(extent), np.uint8)
    if gpu:
        gpu.download(raw, extent.start)
    else:
        ctypes.memmove(raw.ctypes.data, extent.start, len(extent))
    strides = [stride * spec.dtype.itemsize for stride in view.strides]
    return np.ndarray(spec.shape, spec.dtype, raw, view.address - extent.start, strides)


def place(array: DeviceArray | np.ndarray, device: Device, spec: ArraySpec) -> DeviceArray:
    """The array on a device in a layout. It goes through the host if it is anywhere else, or in another layout."""
    if isinstance(array, DeviceArray) and array.device is device and array.spec == spec:
        return array
    host = np.ascontiguousarray(np.asarray(array).transpose(spec.layout[::-1]))
    memory = device.allocate(spec.nbytes)
    device.upload(memory.address, host)
    return DeviceArray(device, spec, memory)
