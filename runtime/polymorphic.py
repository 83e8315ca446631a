"""A program whose arguments have dynamic dimensions."""

import operator
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np

from hlokit.errors import ArgumentError, FileError
from hlokit.runtime.array import PYTHON_NUMBERS, DeviceArray, as_array
from hlokit.runtime.device import Device, get_device
from hlokit.runtime.executable import Executable, ProfileEntry, wrong_argument, wrong_count
from hlokit.runtime.program import ArraySpec
from hlokit.runtime.saved import FilePath

Shapes = tuple[tuple[int, ...], ...]


class ArrayPattern(NamedTuple):
    """A size of None stands for any."""

    shape: tuple[int | None, ...]
    dtype: np.dtype

    def allows(self, shape: Sequence[int]) -> bool:
        pairs = zip(self.shape, shape, strict=True)
        return len(shape) == len(self.shape) and all(size >= 0 and wanted in (None, size) for wanted, size in pairs)

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}".replace("None", "?")


class PolymorphicExecutable:
    """Called like an Executable. It compiles one for each set of shapes, at the first call with them, and keeps it."""

    def __init__(
        self,
        parameters: Sequence[ArrayPattern],
        location: str | None,
        compile_for: Callable[[Shapes], Executable],
        device_name: str,
    ) -> None:
        self.parameters, self._device_name = parameters, device_name
        self._location, self._compile_for = location, compile_for
        self._executables: dict[Shapes, Executable] = {}
        self._compiling = threading.Lock()

    @cached_property
    def device(self) -> Device:
        return get_device(self._device_name)

    def save(self, path: FilePath) -> NoReturn:
        raise FileError("a program with dynamic dimensions has no code to save yet: use specialize(*shapes).save(path)")

    def __call__(self, *arguments: object) -> DeviceArray | tuple[DeviceArray, ...]:
        arrays, executable = self._resolve(arguments)
        return executable(*arrays)

    def profile(self, *arguments: object) -> list[ProfileEntry]:
        arrays, executable = self._resolve(arguments)
        return executable.profile(*arrays)

    def specialize(self, *shapes: Sequence[int]) -> Executable:
        """The executable for arguments of these shapes."""
        try:
            key = tuple(tuple(map(operator.index, each)) for each in shapes)
        except TypeError:
            raise ArgumentError(f"expected a sequence of integers for each argument, but got {shapes}") from None
        if key not in self._executables:
            self._check_count(len(key))
            for number, (dims, parameter) in enumerate(zip(key, self.parameters, strict=True)):
                if not parameter.allows(dims):
                    raise self._mismatch(number, f"expected {parameter}, but got the shape {list(dims)}")
            with self._compiling:
                if key not in self._executables:
                    self._executables[key] = self._compile_for(key)
        return self._executables[key]

    def _resolve(self, arguments: Sequence[object]) -> tuple[list[object], Executable]:
        self._check_count(len(arguments))
        arrays = [self._as_array(number, each) for number, each in enumerate(arguments)]
        return arrays, self.specialize(*(getattr(each, "shape", ()) for each in arrays))

    def _as_array(self, number: int, argument: object) -> object:
        """A wrong type is refused here, rather than after a compilation."""
        if type(argument) in PYTHON_NUMBERS:  # It takes the parameter's type.
            return argument
        try:
            array, parameter = as_array(argument), self.parameters[number]
        except ArgumentError as error:
            raise self._mismatch(number, error.message) from None
        if array.dtype != parameter.dtype:
            raise self._mismatch(
                number, f"expected {parameter}, but got {ArraySpec.row_major(array.shape, array.dtype)}"
            )
        return array

    def _check_count(self, count: int) -> None:
        if count != len(self.parameters):
            raise wrong_count(self.parameters, count, self._location)

    def _mismatch(self, number: int, message: str) -> ArgumentError:
        return wrong_argument(number, message, self._location)
