"""Reductions, their chains, scans, windows and sorts."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from builder import kind, scalar
from jax import lax
from known import Known, approximate, is_float, is_inexact, is_integer, require

from steps.elementwise import BITWISE, has_functions, is_number, is_ordered, is_real_number
from steps.movement import refilled, some_axes


def draw_combiner(b, x, count):
    """Gives a function that can combine so many elements of `x` in any order, and `x` made fit for it."""
    functions = [lax.add] * 3 * (x.dtype != np.bool_) + [lax.max, lax.min] * is_ordered(x.dtype)
    function = b.rng.choice(functions + [lax.mul] * is_integer(x.dtype) + BITWISE * (not is_inexact(x.dtype)))
    if function is lax.mul:  # Or products would soon be zero.
        x = b.emit(lambda x: x | scalar(1, x), x)
    if function is not lax.add:
        return function, x, x.known.unsigned if count else x.known | known_of_identity(x.dtype)
    x = b.moderate(x)
    return function, x, x.known.times(count).computed_in(x.dtype, count)


def known_of_identity(dtype):
    return Known(448 if dtype == jnp.float8_e4m3fn else 0, is_finite=False).unsigned


def identity(function, dtype):
    """In the array's own type, which is not the one that XLA is given."""
    if function not in (lax.max, lax.min):
        return np.array({lax.mul: 1, lax.bitwise_and: -1}.get(function, 0)).astype(dtype)
    if dtype == np.bool_:
        return np.array(function is lax.min)
    limits = jnp.finfo(dtype) if is_float(dtype) else jnp.iinfo(dtype)
    has_infinity = is_float(dtype) and dtype != jnp.float8_e4m3fn
    lowest, highest = (-np.inf, np.inf) if has_infinity else (limits.min, limits.max)
    return np.array(highest if function is lax.min else lowest, dtype)


@kind(14)
def reduce(b, x=None, axes=None):
    x = x or b.pick(rank=1)
    axes = axes or some_axes(b, x)
    function, x, known = draw_combiner(b, x, math.prod(x.shape[axis] for axis in axes))
    return b.emit(
        lambda array: lax.reduce(array, scalar(identity(function, x.dtype), array), function, axes),
        x,
        known=known,
        accumulates=True,
    )


@kind(1)
def reduce_from(b):
    """A value that is not the identity, with a combiner for which it does not matter how often that counts."""
    x = b.pick(is_ordered, rank=1)
    function = b.rng.choice([lax.max, lax.min] + [lax.bitwise_and, lax.bitwise_or] * is_integer(x.dtype))
    axes, start = some_axes(b, x), b.like((), x.dtype)
    require(math.prod(x.shape[axis] for axis in axes) != 1)  # XLA would count it no times.
    b.emit(lambda x, start: lax.reduce(x, start, function, axes), x, start, known=(x.known | start.known).unsigned)


@kind(1.5)
def last_that_is_set(b):
    """Associative, but not commutative."""
    x = b.pick(lambda dtype: dtype.kind in "iu", rank=1)
    axis, window = b.rng.randrange(x.rank), None
    if not b.chance(0.6):
        require(0 < x.shape[axis] <= 1025)
        window = _window_of_a_scan(x, axis, b.chance(0.5))

    def reduced(x, start, function):
        if window:
            return lax.reduce_window(x, scalar(start, x), function, *window)
        return lax.expand_dims(lax.reduce(x, scalar(start, x), function, (axis,)), [axis])

    def by_places(x):  # XLA swaps the sides of a combiner.
        places = reduced(jnp.where(x != 0, lax.broadcasted_iota(np.int32, x.shape, axis) + 1, 0), 0, lax.max)
        return jnp.take_along_axis(jnp.insert(x, 0, 0, axis), places, axis)

    def finished(result):
        return result if window else result.squeeze(axis)

    def later(left, right):
        return lax.select(right != 0, right, left)

    b.emit(lambda x: finished(reduced(x, 0, later)), x, in_xla=lambda x: finished(by_places(x)))


def _window_of_a_scan(x, axis, is_reversed):
    sizes = [x.shape[axis] if d == axis else 1 for d in range(x.rank)]
    return sizes, [1] * x.rank, [(0, size - 1) if is_reversed else (size - 1, 0) for size in sizes]


@kind(5)
def chain(b):
    """Reductions over the same lines that need each other's results."""
    x = b.pick(is_real_number, rank=1)
    axes = b.rng.choice([(x.rank - 1,), (0,), some_axes(b, x)])
    kept = [axis for axis in range(x.rank) if axis not in axes]
    for _ in range(b.rng.randint(1, 3)):
        total, x = b.moderate(reduce(b, x, axes)), b.moderate(x)
        known = (x.known + total.known).computed_in(x.dtype)
        x = b.emit(lambda x, total: x - lax.broadcast_in_dim(total, x.shape, kept), x, total, known=known)
        while b.chance(0.25):
            x = refilled(b, x)
    if kept and b.chance(0.4):
        reduce(b, x, tuple(kept))


@kind(2)
def normalize(b):
    x = b.tame(b.pick(lambda dtype: is_float(dtype) and has_functions(dtype), rank=1, is_exact=True), is_finite=True)
    axes = b.rng.choice([(x.rank - 1,), some_axes(b, x)])
    count = math.prod(x.shape[axis] for axis in axes)
    require(count)

    def norm(x):
        return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1)

    softmaxes = [(lambda x: jax.nn.softmax(x, axes), 1), (lambda x: jax.nn.log_softmax(x, axes), 20)]
    function, bound = b.rng.choice([*softmaxes, (norm, 8), (lambda x: x.var(axes), 16)])
    wide, known = jnp.promote_types(x.dtype, np.float32), approximate(bound, x.dtype, 16 + count)
    b.emit(lambda x: function(x.astype(wide)).astype(x.dtype), x, known=known)


@kind(1.5)
def log_sum_exp(b):
    """Unlike in `normalize`, the elements need not be finite."""
    x = b.tame(b.pick(lambda dtype: is_float(dtype) and has_functions(dtype), rank=1, is_exact=True))
    axes, wide = some_axes(b, x), jnp.promote_types(x.dtype, np.float32)
    require(count := math.prod(x.shape[axis] for axis in axes))
    known = approximate(20, x.dtype, 16 + count, x.known.is_finite)
    b.emit(lambda x: jax.nn.logsumexp(x.astype(wide), axes).astype(x.dtype), x, known=known)


@kind(4)
def arg_extreme(b):
    x, function = b.pick(is_ordered, rank=1, is_exact=True), b.rng.choice([lax.argmax, lax.argmin])
    axis, dtype = b.rng.randrange(x.rank), b.rng.choice([np.int32, np.int64])
    b.emit(lambda x: function(x, axis, dtype), x)


@kind(2)
def variadic_reduce(b):
    x = b.pick(rank=1)
    axes, y = some_axes(b, x), b.like(x.shape, besides=x)
    count = math.prod(x.shape[axis] for axis in axes)
    functions, operands, knowns = zip(*(draw_combiner(b, each, count) for each in (x, y)), strict=True)

    def combine(left, right):
        return tuple(function(*both) for function, *both in zip(functions, left, right, strict=True))

    def reduced(*arrays):
        starts = [identity(*both) for both in zip(functions, (x.dtype, y.dtype), strict=True)]
        return lax.reduce(arrays, tuple(map(scalar, starts, arrays)), combine, axes)

    b.emit(reduced, *operands, known=list(knowns), accumulates=True)


@kind(4)
def scan(b):
    x = b.pick(is_number, rank=1)
    axis, is_reversed = b.rng.randrange(x.rank), b.chance(0.3)
    function, x, known = draw_combiner(b, x, size := x.shape[axis])
    named = {lax.add: lax.cumsum, lax.max: lax.cummax, lax.min: lax.cummin, lax.mul: lax.cumprod}.get(function)
    window = _window_of_a_scan(x, axis, is_reversed)

    def scanned(x):
        if named:
            return named(x, axis, is_reversed)
        return lax.reduce_window(x, identity(function, x.dtype), function, *window)

    require(size)
    b.emit(scanned, x, known=known, accumulates=True)


def _window(b, x):
    moving = some_axes(b, x)[:2]
    sizes = [b.rng.choice([1, 2, 2, 3, 3, 5, 9, 70 // len(moving) ** 3]) if d in moving else 1 for d in range(x.rank)]
    strides = [b.rng.choice([1, 1, 2, 3, size]) if size > 1 else 1 for size in sizes]
    return sizes, strides, [tuple(b.rng.choices([0, 0, size // 2, size - 1], k=2)) for size in sizes]


@kind(3)
def reduce_window(b):
    x = b.pick(rank=1)
    window = _window(b, x)
    dilations = [[b.rng.choice([1, 1, 1, 1, 2]) if size > 1 else 1 for size in window[0]] for _ in range(2)]
    function, x, known = draw_combiner(b, x, math.prod(window[0]))
    known = known if function is lax.add else known | known_of_identity(x.dtype)

    def reduced(array):
        return lax.reduce_window(array, scalar(identity(function, x.dtype), array), function, *window, *dilations)

    b.emit(reduced, x, known=known, accumulates=True)


@kind(1)
def select_and_scatter(b):
    x = b.tame(b.pick(lambda dtype: is_float(dtype) and has_functions(dtype), rank=1, is_exact=True), is_finite=True)
    window, function = _window(b, x), b.rng.choice([lax.max, lax.min])

    def pool(x):
        return lax.reduce_window(x, identity(function, x.dtype), function, *window)

    source = b.moderate(b.like(jax.eval_shape(pool, x.type).shape, x.dtype))
    known = source.known.times(count := math.prod(window[0])).computed_in(x.dtype, count)
    b.emit(lambda x, source: jax.vjp(pool, x)[1](source), x, source, known=known, accumulates=True)


@kind(2)
def sort(b):
    x = b.pick(rank=1, is_exact=True)
    axis, keys = b.rng.randrange(x.rank), b.rng.choice([1, 1, 2])
    operands = [x, *(b.like(x.shape, is_exact=n < keys, besides=x) for n in range(1, keys + b.rng.randint(0, 1)))]
    b.emit(lambda *arrays: lax.sort(arrays, axis, True, keys), *operands, known=[each.known for each in operands])


@kind(1.5)
def top_k(b):
    x = b.pick(is_real_number, rank=1, is_exact=True)
    if not x.known.has_sure_signs:  # The total order tells them apart.

        def signed(x):
            return jnp.where(x == 0, scalar(0, x), jnp.where(x != x, scalar(np.nan, x), x))

        x = b.emit(signed, x, known=replace(x.known, has_sure_signs=True))
    count = min(b.rng.choice([1, 2, 5, 16, 40, x.shape[-1]]), x.shape[-1])
    b.emit(lambda x: lax.top_k(x, count), x, known=[x.known, Known()])
