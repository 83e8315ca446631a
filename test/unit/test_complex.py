"""Complex arrays, against NumPy and JAX."""

import cmath

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import (
    assert_close_parts,
    assert_same,
    check,
    compile_checked,
    name_of,
    random,
    random_complex,
    results_of,
    run,
    stablehlo,
)

import hlokit
from hlokit.errors import CompileError
from hlokit.tools.run import main

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_type = pytest.mark.parametrize("dtype", [np.complex64, np.complex128], ids=name_of)

FUNCTIONS = {
    "sqrt": np.sqrt,
    "exponential": np.exp,
    "log": np.log,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
}


def grid(parts, dtype):
    """Each pair of the parts, with each sign."""
    signed = [*parts, *(-each for each in parts)]
    return np.array([complex(re, im) for re in signed for im in signed], dtype)


def in_long_double(function, *inputs):
    result = function(*(each.astype(np.clongdouble) for each in inputs))
    return result.astype(inputs[0].dtype if np.iscomplexobj(result) else inputs[0].real.dtype)


def assert_within_ulps(got, want, inputs, ulps=8):
    """Of the larger part. Parts that are not finite must be the same."""
    limits = np.finfo(want.dtype)
    scale = np.maximum(*(np.nan_to_num(abs(part), posinf=0) for part in (want.real, want.imag)))
    for mine, theirs in (got.real, want.real), (got.imag, want.imag):
        is_near = abs(mine - theirs) <= ulps * (limits.eps * scale + limits.smallest_subnormal)
        is_wrong = ~(is_near | (mine == theirs) | (np.isnan(mine) & np.isnan(theirs)))
        assert not is_wrong.any(), list(zip(inputs[is_wrong], got[is_wrong], want[is_wrong], strict=True))[:4]


def apply_op(name, *inputs):
    """JAX expands some of these ops itself, and refuses others."""
    type_ = f"tensor<{inputs[0].size}xcomplex<f{4 * inputs[0].itemsize}>>"
    names = [f"%x{place}" for place in range(len(inputs))]
    source = f"""func.func @main({", ".join(f"{each}: {type_}" for each in names)}) -> {type_} {{
      %0 = stablehlo.{name} {", ".join(names)} : {type_}
      return %0 : {type_}
    }}"""
    return np.asarray(hlokit.compile(source)(*inputs))


@each_type
def test_functions_at_all_magnitudes_and_special_values(dtype):
    limits = np.finfo(dtype)
    ends = [limits.smallest_subnormal, limits.tiny, np.log(limits.max) + 0.2, limits.max, np.inf, np.nan]
    z = grid([0.0, 1e-20, 1e-4, 0.3, 0.6, 0.8, 1, np.pi / 2, 7, 19.5, 21, 1e3, *map(float, ends)], dtype)
    assert_within_ulps(run(stablehlo(lax.abs, z), z)[0], in_long_double(np.abs, z), z)
    for name, reference in FUNCTIONS.items():
        got, want = apply_op(name, z), in_long_double(reference, z)
        # C leaves open the sign of an infinite part that is beside a NaN.
        is_open = np.isnan(want) & np.isinf(want)
        assert np.isinf(got[is_open]).all(), name
        assert_within_ulps(got[~is_open], want[~is_open], z[~is_open])


@each_type
def test_the_sign_of_a_zero_picks_the_side_of_a_branch_cut(dtype):
    z = grid([0.0, 4.0], dtype)
    z = z[z.imag == 0]
    for got, function in zip(run(stablehlo(lambda z: (lax.sqrt(z), lax.log(z)), z), z), (np.sqrt, np.log), strict=True):
        assert_same(np.signbit(got.imag), np.signbit(function(z).imag))


@each_type
def test_functions_that_are_small_near_zero(dtype):
    z = grid([0.0, 1e-30, 1e-9, 0.01, 0.4, 0.7, 3, 50], dtype)
    grown, logarithm = run(stablehlo(lambda z: (lax.expm1(z), lax.log1p(z)), z), z)
    assert_within_ulps(grown, in_long_double(np.expm1, z), z)
    assert_within_ulps(
        logarithm, in_long_double(lambda z: np.where(abs(z) < 1e-8, z - z * z / 2, np.log(z - -1)), z), z
    )


@each_type
def test_roots_and_signs_do_not_overflow(dtype):
    limits = np.finfo(dtype)
    z = grid([float(limits.smallest_subnormal), 1e-9, 0.7, 3, float(limits.max)], dtype)
    references = {
        "rsqrt": lambda z: 1 / np.sqrt(z),
        "sign": lambda z: z / abs(z),
        "cbrt": lambda z: np.exp(np.log(z) / 3),
    }
    for name, reference in references.items():
        assert_within_ulps(apply_op(name, z), in_long_double(reference, z), z)


@each_type
def test_division(dtype):
    limits = np.finfo(dtype)
    z = grid([0.0, float(limits.smallest_subnormal), float(limits.tiny), 0.7, 3, float(limits.max) * 0.9], dtype)
    x, y = (each.ravel() for each in np.meshgrid(z, z[z != 0]))
    want = in_long_double(np.divide, x, y)
    executable = compile_checked(stablehlo(lax.div, x, y))
    [got], fits = results_of(executable, x, y), np.isfinite(want)
    assert_within_ulps(got[fits], want[fits], np.stack([x, y], 1)[fits])
    assert np.isinf(got[~fits]).all()

    x[:4], y[:4] = [1 + 1j, complex(np.inf, np.nan), 1 + 2j, 0], [0, 1 + 1j, complex(np.inf, np.inf), 0]
    [got] = results_of(executable, x, y)
    assert np.isinf(got[:2]).all() and got[2] == 0 and np.isnan(got[3])


def test_power_logistic_and_atan2():
    x, y = random_complex(64), random_complex(64, seed=1)
    x[:6], y[:6] = [0, 0, 0, 1, -2, 1e30], [0, 2, 1 + 1j, np.inf, 3, 0.5]
    want = np.array([1, 0, 0, 1, *(complex(a) ** complex(b) for a, b in zip(x[4:], y[4:], strict=True))], x.dtype)
    assert_within_ulps(apply_op("power", x, y), want, x, ulps=16)
    z = grid([0.0, 0.5, 2, 80, 200], np.complex64)
    assert_within_ulps(apply_op("logistic", z), in_long_double(lambda z: 1 / (1 + np.exp(-z)), z), z)
    x, y = x[6:], y[6:]
    want = np.array(
        [-1j * cmath.log((a + 1j * b) / cmath.sqrt(a * a + b * b)) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    )
    assert_close_parts(apply_op("atan2", y * 2.0**100, x * 2.0**100), want.astype(x.dtype))


def test_order_is_by_real_part_and_then_imaginary():
    z = grid([1.0, 2.0], np.complex64)
    x, y = (each.ravel() for each in np.meshgrid(z, [*z, complex(1, np.nan)]))
    y = y.astype(x.dtype)
    for name in "maximum", "minimum":
        assert_same(apply_op(name, x, y), getattr(np, name)(x, y))
    check(lambda x, y: (x == y, x != y), x, y)


def test_movement_indexing_and_conversion():
    def function(z, x, ids):
        moved = jnp.pad(jnp.concatenate([z.T, z.T[::-1]]), 1, constant_values=2 - 1j), jnp.where(x > 0, z, 1j)
        indexed = z[ids], z.at[ids].set(7j), lax.dynamic_update_slice(z, z[:2, :2], (ids[0], ids[1]))
        converted = (
            lax.complex(x, -x),
            z.imag,
            z.conj(),
            z.astype(np.complex128),
            ids.astype(z.dtype),
            lax.iota(z.dtype, 3),
        )
        return moved, indexed, converted

    check(function, random_complex((5, 4)), random((5, 4)), np.array([3, 1], np.int32))


def test_ops_with_regions():
    def function(z, ids):
        looped = lax.fori_loop(0, 3, lambda _, each: each * z + 1j, z)
        branch = lax.switch(ids[0], [lambda: z, lambda: -z, lambda: lax.optimization_barrier(z * z)])
        pooled = lax.reduce_window(z, np.complex64(0), lax.add, (2, 2), (1, 2), "SAME")
        return z.sum(1), z.prod(0), z.at[ids].add(z[:3]), z.at[ids].multiply(z[:3]), looped, branch, pooled

    check(function, random_complex((6, 40)), np.array([2, 0, 2], np.int32), compare=assert_close_parts)


def test_scans_and_sorts():
    z = random_complex((3, 12))
    check(lambda z: (jnp.cumsum(z, 1), jnp.cumprod(z, 0)), z, compare=assert_close_parts)
    check(lambda z: (jnp.sort(z), jnp.argsort(z)), np.round(z) + np.complex64(9 + 9j))


def test_products():
    def function(a, b, x):
        mixed = lax.dot_general(a, x, (((1,), (0,)), ((), ())), preferred_element_type=a.dtype)
        return a @ b, mixed, jnp.convolve(a[0], b[:3, 0])

    check(function, random_complex((5, 4)), random_complex((4, 3), seed=1), random((4, 2)), compare=assert_close_parts)


@each_type
def test_constants(dtype):
    short, long = np.array([1 + 2j, complex(np.inf, -0.0)], dtype), random_complex((11, 13), dtype)
    check(lambda: (jnp.asarray(short), jnp.asarray(long), jnp.full(3, 2 - 1j, dtype), jnp.zeros((0, 2), dtype)))


@pytest.mark.parametrize("attribute", ["{value = VALUE}", "<{value = VALUE}>"])
def test_a_constant_in_our_own_form(attribute):
    source = f"""func.func @main() -> TYPE {{
      %0 = "mhlo.constant"() {attribute} : () -> TYPE
      return %0 : TYPE
    }}""".replace("VALUE", "dense<[(1.0, 2.0), (3.0, -4.0)]> : TYPE").replace("TYPE", "tensor<2xcomplex<f32>>")
    assert_same(run(source)[0], np.array([1 + 2j, 3 - 4j], np.complex64))


def test_empty_arrays():
    check(lambda z: (z * z, z.sum(0), abs(z), z.T @ z), np.zeros((0, 3), np.complex64))


def test_arguments_may_be_numbers_or_jax_arrays():
    z = random_complex(6)
    executable = compile_checked(stablehlo(lax.add, z, z[0]))
    for number in 2, 0.5, 1 - 2j:
        assert_same(executable(jnp.asarray(z), number), z + np.complex64(number))


def test_donation_marks_survive():
    z, x = random_complex(2), random(6)
    source = stablehlo(lambda z, x: lax.dynamic_update_slice(x, z.imag, [1]), z, x, donate_argnums=1)
    assert compile_checked(source).program.donations == ((1, 0),)


def test_the_run_tool(tmp_path, capsys):
    program, saved = str(tmp_path / "conj.mlir"), str(tmp_path / "z.npy")
    (tmp_path / "conj.mlir").write_text(stablehlo(jnp.conj, jax.ShapeDtypeStruct((), np.complex64)))
    assert main([program, "-o", saved]) == main([program, "--input", saved]) == 0
    assert np.load(saved).imag != 0
    assert capsys.readouterr().out == f"result 0: complex64[]\n{np.array2string(np.load(saved).conj())}\n"


@pytest.mark.parametrize(
    "line",
    [
        '"lmhlo.constant"(%x) {value = dense<(1.0, 2.0)> : tensor<complex<f32>>} : (memref<f32>) -> ()',
        '"lmhlo.copy"(%x, %x) {note = dense<(1.0, 2.0)> : tensor<complex<f32>>} : (memref<f32>, memref<f32>) -> ()',
        '%0 = "mhlo.constant"() {value = dense<(1.0, 2.0)> : tensor<complex<f32>>} : () -> tensor<2xf32>',
        '"lmhlo.transpose"() <{permutation = dense<(1.0, 2.0)> : tensor<complex<f32>>}> : () -> ()',
        '"lmhlo.terminator"() {notes = [{a = dense<(1.0, 2.0)> : tensor<complex<f32>>}]} : () -> ()',
        "%0 = stablehlo.constant dense<(1, 2)> : tensor<complex<i32>>",
    ],
)
def test_complex_attributes_that_cannot_be_used_are_diagnosed(line):
    with pytest.raises(CompileError) as raised:
        hlokit.compile(f"func.func @main(%x: memref<f32>) {{\n{line}\nreturn\n}}")
    assert raised.value.location.startswith("<source>:2:")
