"""`hlokit.jit`: a JAX function, traced by JAX and run by hlokit. JAX is imported only once one is made."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any, cast, overload

import numpy as np

from hlokit.api import compile, to_device
from hlokit.conversions import converted
from hlokit.errors import ArgumentError, CompileError, HlokitError
from hlokit.runtime.array import PYTHON_NUMBERS, DeviceArray, as_array, python_scalar
from hlokit.runtime.executable import Executable
from hlokit.runtime.program import ArraySpec

_NEED_X64 = frozenset(map(np.dtype, (np.int64, np.uint64, np.float64, np.complex128)))
_TRANSFORMED = (
    "a hlokit.jit function cannot run under a JAX transformation, or inside another one: "
    "transform the plain function (its __wrapped__), and apply hlokit.jit last"
)


class Specialization:
    """A function, compiled for some shapes, types and static values.

    `executable` takes the `constants`, which are the large arrays that the function closes over, and then the leaves
    of its arguments that are not static. It gives the leaves of the results. PRNG keys are their key data.
    """

    def __init__(self, jax: Any, traced: Any, options: dict[str, Any]) -> None:
        # JAX has no public names for what a function closes over.
        for each in (*traced._consts, *traced.jaxpr.consts):
            _refuse_jax_only(jax, each)
        try:
            lowered = traced.lower(lowering_platforms=("cuda",))
        except (NotImplementedError, ValueError) as error:  # The first names the primitive.
            hint = " (callbacks to Python, jax.debug.print among them, are not supported)" * (type(error) is ValueError)
            raise CompileError(f"JAX cannot lower '{traced.fun_name}' for hlokit{hint}: {error}") from error
        self.executable = cast(Executable, compile(lowered.as_text(debug_info=True), **options))
        self.constants = [_prepared(jax, each)[0] for each in getattr(lowered._lowering, "const_args", ())]
        results, self._tree = traced.jaxpr.out_avals, lowered.out_tree
        self._weak_results = [n for n, each in enumerate(results) if each.weak_type]
        self._key_results = [(n, each.dtype) for n, each in enumerate(results) if _is_key(jax, each)]
        self._wrap_key = jax.random.wrap_key_data

    @functools.cached_property
    def _constants_on_device(self) -> list[DeviceArray]:
        """Another library's are copied, as each call with one would have to order itself with that library."""
        arrays = [to_device(each, self.executable.device.name) for each in self.constants]
        return [each.copy() if each.is_borrowed else each for each in arrays]

    def run(self, leaves: Sequence[object]) -> Any:
        results: list[Any] = self.executable.run((*self._constants_on_device, *leaves))
        for number in self._weak_results:
            results[number].weak_type = True
        for number, dtype in self._key_results:
            results[number] = self._wrap_key(np.asarray(results[number]), dtype=dtype)
        return self._tree.unflatten(results)


class JaxFunction:
    """What `hlokit.jit` gives."""

    def __init__(self, function: Callable[..., Any], jax_options: dict[str, Any], options: dict[str, Any]) -> None:
        try:
            import jax
            from jax._src.config import enable_x64, trace_context
        except ImportError as error:
            raise HlokitError(f"hlokit.jit needs JAX, which `pip install hlokit[jax]` adds: {error}") from error
        if not callable(function):
            raise ArgumentError(f"hlokit.jit takes a function, but got {type(function).__name__}")
        try:
            inspect.signature(compile).bind("", **options)
            self._jitted = jax.jit(function, keep_unused=True, **jax_options)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"hlokit.jit: {error}") from None
        functools.update_wrapper(self, function, updated=())
        self._jax, self._flatten, self._options = jax, jax.tree_util.default_registry.flatten, options
        self._x64, self._settings = enable_x64, trace_context  # The second has all that changes what JAX traces.
        self._static = _static_places(function, jax_options["static_argnums"], jax_options["static_argnames"])
        self._specializations: dict[object, Specialization] = {}
        self._compiling = threading.RLock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        specialization, leaves = self._resolve(arguments, keywords)
        return specialization.run(leaves)

    def specialize(self, /, *arguments: Any, **keywords: Any) -> Specialization:
        """Compile as a call would, but run nothing. A `jax.ShapeDtypeStruct` may stand for an array."""
        return self._resolve(arguments, keywords)[0]

    def _resolve(self, arguments: Any, keywords: dict[str, Any]) -> tuple[Specialization, list[Any]]:
        """A small program's time is mostly spent here."""
        statics = []
        if self._static:
            arguments = list(arguments)
            for place in self._static:
                if place in keywords if type(place) is str else -len(arguments) <= place < len(arguments):
                    value = (keywords if type(place) is str else arguments)[place]
                    statics.append((place, type(value), value))
            for place, _, _ in statics:  # Only now, since 1 and -1 may be one place.
                (keywords if type(place) is str else arguments)[place] = None
        leaves, tree = self._flatten((arguments, keywords))
        types: list[Any] = []
        for leaf in leaves:
            if type(leaf) is DeviceArray and (leaf.spec.dtype not in _NEED_X64 or self._x64.value):
                types.append((leaf.spec, leaf.weak_type))
            else:
                leaves[len(types)], type_ = _prepared(self._jax, leaf)
                types.append(type_)
        key = tree, self._settings(), *statics, *types
        try:
            found = self._specializations.get(key)
        except TypeError as error:
            raise ArgumentError(f"static arguments must be hashable: {error}") from None
        if found is None:
            with self._compiling:
                found = self._specializations.get(key) or self._compile(tree, types, statics)
                self._specializations[key] = found
        return found, leaves

    def _compile(self, tree: Any, types: list[Any], statics: list[Any]) -> Specialization:
        jax = self._jax
        arguments, keywords = tree.unflatten(
            [jax.ShapeDtypeStruct(spec.shape, spec.dtype, weak_type=is_weak) for spec, is_weak in types]
        )
        for place, _, value in statics:
            (keywords if type(place) is str else arguments)[place] = value
        return Specialization(jax, self._jitted.trace(*arguments, **keywords), self._options)


def _is_key(jax: Any, value: Any) -> bool:
    return jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _refuse_jax_only(jax: Any, value: object) -> None:
    if isinstance(value, jax.core.Tracer):
        raise ArgumentError(_TRANSFORMED)
    if isinstance(value, jax.Ref):
        raise ArgumentError("a hlokit.jit function cannot take or close over a jax.Ref: pass its value, and return it")


def _prepared(jax: Any, leaf: Any) -> tuple[Any, tuple[ArraySpec, bool]]:
    """What to pass for a leaf. Then the type that JAX gives it, and whether that is weak."""
    _refuse_jax_only(jax, leaf)
    is_weak, canonical = getattr(leaf, "weak_type", False), jax.dtypes.canonicalize_dtype
    if type(leaf) in PYTHON_NUMBERS:
        dtype = canonical(np.dtype(type(leaf)))
        array = python_scalar(leaf, dtype) if type(leaf) is int else np.array(leaf, dtype)  # JAX's floats overflow.
        return array, (ArraySpec.row_major((), array.dtype), type(leaf) is not bool)
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return leaf, (ArraySpec.row_major(leaf.shape, canonical(leaf.dtype, allow_extended_dtype=True)), is_weak)
    if isinstance(leaf, jax.Array) and _is_key(jax, leaf):
        with jax.ensure_compile_time_eval():
            return jax.random.key_data(leaf), (ArraySpec.row_major(leaf.shape, leaf.dtype), False)
    try:
        found = as_array(leaf)
    except ArgumentError as error:
        raise ArgumentError(f"{error.message}; what is not an array must be a static argument") from None
    if (dtype := canonical(found.dtype)) != found.dtype:
        found = converted(found, dtype) if isinstance(found, DeviceArray) else found.astype(dtype)
    return found, (ArraySpec.row_major(found.shape, dtype), is_weak)


def _static_places(function: Callable[..., Any], numbers: Any, names: Any) -> tuple[Any, ...]:
    """Positions and keywords. As in JAX, if only one kind is given then the other follows from it."""
    places = {*(numbers or ()), *(names or ())}
    if (numbers is None) != (names is None):
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # As for some built-in functions.
            parameters = []
        for number, each in enumerate(parameters):
            if each.kind is each.POSITIONAL_OR_KEYWORD and places & {number, each.name}:
                places |= {number, each.name}
    return tuple(places)


def _as_tuple(given: Any) -> Any:
    if given is None:
        return None
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> JaxFunction: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], JaxFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    **options: Any,
) -> Any:
    """Like `jax.jit`, but hlokit compiles and runs the function, and its results are DeviceArrays.

    Further options are those of `hlokit.compile`. With no function, it gives a decorator.
    """
    jax_options = {
        "static_argnums": _as_tuple(static_argnums),
        "static_argnames": _as_tuple(static_argnames),
        "donate_argnums": _as_tuple(donate_argnums),
        "donate_argnames": _as_tuple(donate_argnames),
    }
    decorate = functools.partial(JaxFunction, jax_options=jax_options, options=options)
    return decorate if function is None else decorate(function)
