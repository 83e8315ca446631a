import math
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from arrays import TYPES
from builder import kind, scalar
from jax import lax
from known import WILD, Known, approximate, is_complex, is_float, is_inexact, is_integer, require

BITWISE = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
SHIFTS = [lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical]
ROUNDINGS = [lax.floor, lax.ceil, lax.sign, *(partial(lax.round, rounding_method=m) for m in lax.RoundingMethod)]
# With a bound on what they give for multiples of 1/8 up to about 4.
FUNCTIONS = {lax.exp: 64, lax.expm1: 64, lax.exp2: 18, lax.log: 4, lax.log1p: 4, lax.sqrt: 3, lax.rsqrt: 3}
FUNCTIONS |= {lax.sin: 1, lax.cos: 1, lax.tan: 20, lax.tanh: 1, lax.logistic: 1, lax.cbrt: 2, lax.erf: 1, lax.sinh: 32}
FUNCTIONS |= {lax.cosh: 32, lax.asin: 2, lax.acos: 4, lax.atan: 2, lax.asinh: 3, lax.acosh: 3, lax.atanh: 2}
COMPLEX_FUNCTIONS = [lax.exp, lax.expm1, lax.log, lax.log1p, lax.sqrt, lax.rsqrt, lax.sin, lax.cos, lax.tanh, lax.abs]


def is_number(dtype):
    return dtype != np.bool_


def is_ordered(dtype):
    return not is_complex(dtype)


def is_real_number(dtype):
    return is_number(dtype) and is_ordered(dtype)


def has_functions(dtype):
    return is_inexact(dtype) and dtype.itemsize > 1


def pair(b, suits, is_exact=False):
    x = b.pick(suits, is_exact=is_exact)
    return b.rng.sample([x, b.like(x.shape, x.dtype, is_exact, besides=x if b.chance(0.9) else None)], 2)


@kind(22)
def arithmetic(b):
    x, y = map(b.moderate, pair(b, is_number))
    function = b.rng.choice([lax.add, lax.add, lax.sub, lax.mul])
    known = (x.known * y.known).times(1 + is_complex(x.dtype)) if function is lax.mul else x.known + y.known
    b.emit(function, x, y, known=known.computed_in(x.dtype, 3))


@kind(5)
def with_a_constant(b):
    """The simplifier has a rule for many of these."""
    x, number, is_first = b.moderate(b.pick(is_real_number)), b.rng.choice([0, 1, 1, -1, 2, 3, 4]), b.chance(0.3)
    others = [lax.div, lax.rem, *BITWISE, *SHIFTS] if is_integer(x.dtype) else []
    function = b.rng.choice([lax.add, lax.sub, lax.mul, lax.max, lax.min, *others])
    known = x.known * Known(4) if function is lax.mul else x.known + Known(4)
    require(function is not lax.mul or number or x.known.is_finite or not x.known.error)
    order = -1 if is_first else 1
    b.emit(lambda x: function(*(x, lax.full_like(x, scalar(number, x)))[::order]), x, known=known.computed_in(x.dtype))


@kind(1.5)
def long_chain(b):
    """It is deeper than the passes search, and shares its constants and some of its links."""
    x = b.pick(is_integer)
    links = [(b.rng.choice([lax.add, lax.sub, lax.bitwise_xor]), b.rng.choice([0, 0, 1, 2, 9])) for _ in range(70)]
    links = links[: b.rng.choice([12, 20, 35, 70])]
    links = links if b.chance(0.5) else [(function, 0) for function, _ in links]

    def chain(x):
        made = [x]
        for function, back in links:
            other = made[max(len(made) - 1 - back, 0)] if back else lax.full_like(x, 1)
            made.append(function(made[-1] * lax.full_like(x, 3), other))
        return made[-1]

    b.emit(chain, x)


@kind(7)
def integer_binary(b):
    b.emit(b.rng.choice([lax.div, lax.rem, *BITWISE, *BITWISE, *SHIFTS]), *pair(b, is_integer))


@kind(3)
def integer_unary(b):
    x = b.pick(is_integer)
    counts = [lax.population_count, lax.clz] * (x.dtype.kind in "iu")  # XLA counts 8 bits of a 4-bit integer.
    b.emit(b.rng.choice([lax.neg, lax.abs, lax.sign, lax.bitwise_not, *counts]), x)


@kind(2)
def logic(b):
    function = b.rng.choice([*BITWISE, lambda x, y: x & ~y])
    b.emit(function, *pair(b, lambda dtype: dtype == np.bool_))


@kind(5)
def extreme(b):
    operands, function = pair(b, is_ordered), b.rng.choice([lax.max, lax.min, lax.clamp])
    if function is lax.clamp:
        operands.append(b.like(b.rng.choice([(), operands[0].shape]), operands[0].dtype))
    b.emit(function, *operands, known=(operands[0].known | operands[1].known | operands[-1].known).unsigned)


@kind(4)
def compare(b):
    return b.emit(b.rng.choice([lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]), *pair(b, is_number, is_exact=True))


@kind(5)
def select(b):
    x, y = pair(b, lambda dtype: True)
    b.emit(lax.select, b.like(() if b.chance(0.1) else x.shape, np.bool_), x, y)


@kind(6)
def convert(b):
    x, dtype = b.pick(), b.rng.choice(TYPES)
    require(dtype != x.dtype)
    b.convert(x, dtype)


@kind(2)
def bitcast(b):
    """Not into floats, whose denormals XLA would flush."""
    x, dtype = b.pick(is_real_number, is_exact=True), b.rng.choice(list(filter(is_integer, TYPES)))
    require(x.known.has_sure_signs and x.known.is_finite)
    b.emit(lambda x: lax.bitcast_convert_type(x, dtype), x)


@kind(4)
def exact_unary(b):
    function = b.rng.choice([lax.neg, lax.abs, lax.is_finite, *ROUNDINGS])
    x = b.pick(is_float, is_exact=function not in (lax.neg, lax.abs))
    known = replace(x.known.unsigned, bound=x.known.bound + 1) if function in ROUNDINGS else x.known
    b.emit(function, x, known=replace(known, has_sure_signs=x.known.has_sure_signs and x.known.is_finite))


@kind(1)
def reduce_precision(b):
    x, bits = b.pick(has_functions, is_exact=True), (b.rng.randint(2, 8), b.rng.randint(1, 10))
    known = replace(x.known.unsigned, bound=2 * x.known.bound, is_finite=False)
    b.emit(lambda x: lax.reduce_precision(x, *bits), x, known=known)


@kind(1)
def remainder(b):
    x, y = map(b.moderate, pair(b, is_float, is_exact=True))
    b.emit(lax.rem, x, y, known=replace((x.known | y.known).unsigned, is_finite=False))


@kind(2)
def complex_parts(b):
    if b.chance(0.5):
        b.emit(lax.complex, *pair(b, lambda dtype: dtype in (np.float32, np.float64)))
    else:
        x = b.pick(is_complex)
        b.emit(b.rng.choice([lax.real, lax.imag, lax.neg, lax.conj]), x, known=x.known.unsigned)


def off_the_axes(b, x):
    """Small, and away from where the sign of a zero decides."""
    x = b.tame(x)
    if x.known.has_sure_signs and is_float(x.dtype):
        return x
    offset = 0.125 + 0.125j if is_complex(x.dtype) else 0.125
    return b.emit(lambda x: x + scalar(offset, x), x, known=x.known + Known(0.125, 0.125))


@kind(5)
def function(b):
    x = off_the_axes(b, b.pick(has_functions, is_exact=True))
    chosen = b.rng.choice(COMPLEX_FUNCTIONS if is_complex(x.dtype) else list(FUNCTIONS))
    bound, is_total = (64, True) if is_complex(x.dtype) else (FUNCTIONS[chosen], FUNCTIONS[chosen] in (1, 32, 64))
    known = approximate(bound, x.dtype, 16, is_total and x.known.is_finite)
    # JAX and CHLO write some of them as several ops, each of which rounds.
    b.emit(chosen, x, known=replace(known, error=4 * known.error), accumulates=True)


@kind(3)
def binary_function(b):
    x, y = (off_the_axes(b, each) for each in pair(b, has_functions, is_exact=True))
    chosen, bound = b.rng.choice([(lax.div, 64), (lax.div, 64), (lax.atan2, math.pi), (lax.pow, 2**13)])
    require(chosen is lax.div or is_float(x.dtype))
    b.emit(chosen, x, y, known=approximate(bound, x.dtype, 16, is_complex(x.dtype)), accumulates=True)


@kind(1)
def next_after(b):
    x, y = pair(b, lambda dtype: dtype in (np.float32, np.float64), is_exact=True)
    nonzero = b.emit(lambda x: jnp.where(x == 0, scalar(1, x), x), x, known=x.known | Known(1))
    b.emit(lax.nextafter, nonzero, y, known=WILD.unsigned)
