import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlokit.lowering.index import Derived, Variable, as_index, lane, variable
from hlokit.lowering.positions import delinearize, linearize, reshaped

RANGES = [(0, 12), (-3, 4), (0, 3)]
VARIABLES = [variable(*RANGES[0]), variable(*RANGES[1]), lane(4)]
POINTS = list(itertools.product(*(range(lo, hi + 1) for lo, hi in RANGES)))
FACTORS = st.sampled_from([1, 2, 3, 4, 6, 8, 12, 16, 24])


def evaluate(index, point):
    values = {next(iter(each.terms)): as_index(value) for each, value in zip(VARIABLES, point, strict=True)}
    result = index.substituted(values.get)
    assert not result.terms
    return result.constant


def both(build):
    """Applies one function to an Index and to the plain function of a point that it should equal."""
    return lambda parts: (
        build(*(each[0] if isinstance(each, tuple) else each for each in parts)),
        lambda point: build(*(each[1](point) if isinstance(each, tuple) else each for each in parts)),
    )


def clamp(value, lo, length):
    return min(max(value, lo), lo + length) if isinstance(value, int) else value.clamp(lo, lo + length)


def rejoin(value, divisor, digits):
    joined = value % divisor + value // divisor % digits * divisor
    return joined if isinstance(value, int) else joined.recombined()


EXPRESSIONS = st.recursive(
    st.sampled_from([(each, lambda point, place=place: point[place]) for place, each in enumerate(VARIABLES)]),
    lambda inner: st.one_of(
        st.tuples(inner, FACTORS, inner, st.integers(-9, 9)).map(both(lambda a, k, b, c: a * k + b + c)),
        st.tuples(inner, inner).map(both(lambda a, b: a - b)),
        st.tuples(inner, FACTORS).map(both(lambda a, k: a // k)),
        st.tuples(inner, FACTORS).map(both(lambda a, k: a % k)),
        st.tuples(inner, st.integers(-8, 16), st.integers(0, 16)).map(both(clamp)),
        st.tuples(inner, FACTORS, FACTORS).map(both(rejoin)),
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(EXPRESSIONS, FACTORS, st.integers(-10, 30))
def test_folding_keeps_values_and_claims_only_what_is_true(expression, modulus, bound):
    index, plain = expression
    residue, condition = index.residue(modulus), index < bound
    for point in POINTS[::7]:
        value = plain(point)
        assert evaluate(index, point) == value
        assert index.lo <= value <= index.hi
        assert residue in (None, value % modulus)
        assert all(evaluate(each, point) >= 0 for each in condition.nonnegative) == (value < bound)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.sampled_from([1, 2, 4, 16]), st.randoms())
def test_a_flat_index_survives_the_round_trip_through_any_shape(dims, lanes, rng):
    dims, layout = (*dims, 16), tuple(rng.sample(range(len(dims) + 1), len(dims) + 1))
    flat = variable(0, math.prod(dims) // lanes - 1) * lanes + lane(lanes)
    assert linearize(delinearize(flat, dims, layout), dims, layout) == flat


def test_division_and_remainder_fold_by_range():
    row, column = variable(0, 9), variable(0, 6)
    assert (row * 7 + column) // 7 == row
    assert (row * 7 + column) % 7 == column


def test_guards_vanish_by_range():
    index = variable(0, 255) * 4 + lane(4)
    assert (index < 1024).always
    assert (index >= 1024).never
    assert (index < 1000).lanes == 1
    assert (index < 1001).lanes == 4


def test_alignment_shows_through_a_shift():
    start = variable(0, 99) * 1001
    assert start.residue(4) is None
    assert (start + -start % 4).residue(4) == 0


def test_a_reshape_leaves_alone_the_dimensions_that_it_keeps():
    first, second, third = variable(0, 4), variable(0, 5), variable(0, 100)
    assert reshaped((first, second, third), (5, 6, 7), (30, 1, 7)) == (first * 6 + second, as_index(0), third)


def test_a_variable_with_one_value_is_a_constant():
    assert variable(3, 3) == 3
    assert all(isinstance(atom, Variable) for atom in variable(3, 4).terms)


def test_a_condition_has_no_truth_at_compile_time():
    with pytest.raises(TypeError, match="run time"):
        bool(variable(0, 5) < 3)


@pytest.mark.parametrize("shape", [(2, 14, 14, 24), (1, 224, 224, 3), (3, 1000, 1000, 3000)])
def test_no_dividend_outgrows_the_width_of_its_array(shape):
    batch, height, width, channels = shape
    flat, limit = variable(0, math.prod(shape) - 1), 2**31 if math.prod(shape) < 2**31 else 2**63
    for _ in range(10):
        n, c, h, w = delinearize(flat, (batch, channels, height, width))
        flat = linearize((n, h, w, c), shape)
        assert all(atom.operand.hi < limit for atom in flat.terms if isinstance(atom, Derived))
