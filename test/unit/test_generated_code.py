"""What can be read off full-size kernels without a GPU: access widths, registers and launch sizes."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from support import ONE_OF_EACH_WIDTH, abstract, bf16, emitters, for_gpu, kernels_in, name_of

from hlokit import CompileError, DeviceDescription

M = 1 << 20


def widths(ptx, access):
    """The bytes that each load or store of global memory moves."""
    found = re.findall(rf"\b{access}\.global(?:\.nc)?(?:\.v(\d))?\.[a-z]+(\d+)", ptx)
    return [int(lanes or 1) * int(bits) // 8 for lanes, bits in found]


@pytest.mark.parametrize("dtype", ONE_OF_EACH_WIDTH, ids=name_of)
@pytest.mark.parametrize(
    ("function", "shape"),
    [(lambda x: x + x, (16 * M,)), (lambda x: x[1:] + x[:-1], (16 * M + 1,)), (jnp.transpose, (4096, 8192))],
    ids=["whole", "offset", "transposed"],
)
def test_every_access_is_16_bytes(function, shape, dtype):
    ptx = for_gpu(function, abstract(shape, dtype)).ptx
    assert set(widths(ptx, "st")) == {16}
    # The one element that an offset takes from the next vector may be loaded by itself.
    assert widths(ptx, "ld").count(16) >= len(widths(ptx, "ld")) / 2


@pytest.mark.parametrize("dtype", ONE_OF_EACH_WIDTH, ids=name_of)
def test_an_odd_size_leaves_only_its_tail_to_scalar_code(dtype):
    ptx = for_gpu(lambda x: x + x, abstract((16 * M + 1,), dtype)).ptx
    assert set(widths(ptx, "ld")) == set(widths(ptx, "st")) == {16, np.dtype(dtype).itemsize}


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "kernels"),
    [
        (jnp.sum, (50 * M,), np.float32, ["row", "row"]),
        (lambda x: x.sum(1), (20000, 3000), np.float32, ["row"]),
        (lambda x: x.sum(1), (70001, 999), np.float32, ["row"]),
        (lambda x: x.sum(1), (3 * M, 19), np.float32, ["short"]),
        (lambda x: x.sum(0), (20000, 3000), bf16, ["column", "column"]),
        (lambda x: x.sum(0), (9 * M, 5), np.float32, ["column", "column"]),
        (lambda x: x.sum((0, 2)), (500, 100, 1000), np.float32, ["row", "short"]),
        (lambda x: x.argmax(1), (3000, 30001), bf16, ["row"]),
        (lambda x: x.argmax(0), (20000, 3000), np.float32, ["column", "column"]),
        (jnp.transpose, (7001, 9001), np.float32, ["transpose"]),
        (jnp.transpose, (12 * M, 5), np.float32, ["transpose"]),
        (lambda x: x[2:, 1:-1] + x[:-2, 1:-1], (6000, 6001), np.float32, ["loop"]),
    ],
)
def test_large_kernels_fill_the_device_with_wide_loads_and_few_registers(function, shape, dtype, kernels):
    compiled = for_gpu(function, abstract(shape, dtype))
    assert emitters(compiled) == kernels
    first = next(kernels_in(compiled.thunks))
    assert first.blocks * first.threads >= DeviceDescription().resident_threads
    assert 16 in widths(compiled.ptx, "ld")
    assert compiled.resources[first.name].registers <= 64
    assert not any(each.stack_bytes for each in compiled.resources.values())


def test_all_shared_memory_is_dynamic_so_that_a_launch_can_ask_for_the_limit():
    declarations = re.findall(r".*\.shared \.align.*", for_gpu(jnp.transpose, abstract((512, 512))).ptx)
    assert [each.split()[0] for each in declarations] == [".extern"]


def test_indices_are_32_bits_unless_they_overflow():
    def divides_in_64_bits(rows):
        ptx = for_gpu(lambda x, y: x + y, abstract((rows, 1000), np.uint8), abstract((1000,), np.uint8)).ptx
        return "mul.hi.u64" in ptx

    assert not divides_in_64_bits(2 * M)
    assert divides_in_64_bits(50 * M)


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_each_architecture(arch):
    def function(x):
        return jnp.tanh(x * x + x).max(1), jnp.exp(x.astype(np.float32) / 3).T.astype(bf16)

    compiled = for_gpu(function, abstract((512, 512), bf16), target=DeviceDescription.for_arch(arch))
    assert f".target {arch}" in compiled.ptx
    assert len(compiled.resources) == 2


@pytest.mark.parametrize("arch", ["sm_75", "gfx90a", "sm_999"])
def test_other_architectures_are_refused(arch):
    with pytest.raises(CompileError, match=arch):
        for_gpu(jnp.negative, abstract((8,)), target=DeviceDescription.for_arch(arch))
