"""Fourier transforms, against NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import abstract, assert_close_parts, check, emitters, for_gpu, random, random_complex, stablehlo

import hlokit
from hlokit.lowering.mhlo import fft_expander


def assert_accurate(got, want):
    """The error of an FFT is even across its result."""
    assert got.shape == want.shape
    assert np.linalg.norm(got - want) <= 4 * np.finfo(got.dtype).eps * np.linalg.norm(want)


def check_fft(name, x, **options):
    wide = x.astype(np.clongdouble if np.iscomplexobj(x) else np.longdouble)
    want = getattr(np.fft, name)(wide, **options)
    executable = hlokit.compile(stablehlo(lambda x: getattr(jnp.fft, name)(x, **options), x))
    assert_accurate(np.asarray(executable(x)), want)


@pytest.mark.parametrize("length", [1, 7, 64, 3 * 5 * 11, 2 * 67])
def test_lengths(length):
    check_fft("fft", random_complex((3, length)))


def test_inverse_in_three_dimensions():
    check_fft("ifftn", random_complex((2, 3, 4, 10), np.complex128), axes=(1, 2, 3))


@pytest.mark.parametrize("lengths", [(2,), (5,), (3, 6)], ids=str)
def test_real_transforms(lengths):
    axes = tuple(range(1, len(lengths) + 1))
    check_fft("rfftn", random((2, *lengths)), axes=axes)
    check_fft("irfftn", random_complex((2, *lengths[:-1], lengths[-1] // 2 + 1)), s=lengths, axes=axes)


@pytest.mark.parametrize(("length", "dtype"), [(67, np.complex64), (96, np.complex128)])
def test_roots_that_are_computed_at_run_time(length, dtype, monkeypatch):
    monkeypatch.setattr(fft_expander, "MAX_TABLE", 64)
    check_fft("fft", random_complex(length, dtype))


def test_an_empty_batch():
    check(jnp.fft.fft, np.zeros((0, 4), np.complex64))


@pytest.mark.parametrize(("dims", "kernels"), [((1 << 20,), 7 + 2), ((16, 256, 1000), 7)], ids=str)
def test_a_stage_is_one_kernel(dims, kernels):
    """And two small ones for a table of roots that is too large for a constant, but is read many times."""
    compiled = for_gpu(lambda z: jnp.fft.fftn(z, axes=range(len(dims))[-2:]), abstract(dims, np.complex64))
    assert len(emitters(compiled)) <= kernels


def test_a_prime_length_overflows_no_sooner_than_its_result():
    check(jnp.fft.fft, random_complex(4099) * np.float32(1e33), compare=assert_close_parts)
