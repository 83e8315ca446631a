import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import ONE_OF_EACH_WIDTH, TINY, abstract, check, emitters, for_gpu, name_of, random, small_integers


def ids(below, shape, seed=0):
    """Some are out of range."""
    return np.random.default_rng(seed).integers(-3, below + 3, shape, np.int32)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_WIDTH, ids=name_of)
@pytest.mark.parametrize("width", [3, 64, 101])
def test_rows(dtype, width):
    assert emitters(check(lambda table, i: table[i], random((50, width), dtype), ids(50, (7, 31)))) == ["loop"]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32], ids=name_of)
@pytest.mark.parametrize(
    ("function", "table_shape", "ids_shape"),
    [
        (lambda table, i: table[i], (1024,), (9001,)),
        (lambda table, i: (table * 2)[i] + 1, (1024,), (50, 90)),
        (lambda table, i: table[:, i], (7, 1024), (601,)),
        (lambda table, i: jnp.take_along_axis(table, i, 1, mode="clip"), (7, 1024), (7, 800)),
        (lambda table, i: table[i], (512, 2), (3000,)),
    ],
    ids=["table", "fused", "columns", "along rows", "pairs"],
)
def test_tables_and_rows_are_staged_in_shared_memory(function, table_shape, ids_shape, dtype):
    executable = check(function, random(table_shape, dtype), ids(max(table_shape), ids_shape), target=TINY)
    assert emitters(executable) == ["staged_gather"]


@pytest.mark.parametrize(
    "around",
    [
        lambda x, taken: jnp.concatenate([x, taken]),
        lambda x, taken: jnp.concatenate([taken, x[:3]]),
        lambda x, taken: jnp.pad(taken, ((2, 2), (1, 0))),
    ],
)
def test_a_staged_gather_that_only_some_blocks_use(around):
    def function(x, i):
        return around(x, jnp.take_along_axis(x, i, 1, mode="clip"))

    assert emitters(check(function, random((6, 512)), ids(512, (6, 512)), target=TINY)) == ["staged_gather"]


def test_a_row_that_is_too_long_to_stage_is_read_in_place():
    assert emitters(check(lambda table, i: table[:, i], random((9, 3000)), ids(3000, 3000), target=TINY)) == ["loop"]


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda table, i: table[i].sum(1), ["loop"]),
        (lambda table, i: table[i].sum(2), ["row"]),
        (lambda table, i: table[i[0] // 2 + 1][:, ::2].max(), ["row", "row"]),
        (lambda table, i: table[table[i[:, 0], 0].astype(np.int32)], ["loop"]),
    ],
)
def test_gathers_fuse_into_what_reads_them(function, kernels):
    assert emitters(check(function, small_integers((90, 256)), ids(90, (40, 20)), target=TINY)) == kernels


@pytest.mark.parametrize("dtype", ONE_OF_EACH_WIDTH, ids=name_of)
def test_dynamic_slices_clamp(dtype):
    def function(x, starts):
        return [lax.dynamic_slice(x, (row, column), (5, 64), allow_negative_indices=False) for row, column in starts]

    check(function, random((9, 131), dtype), np.int32([[0, 0], [2, 33], [-5, 2**31 - 1], [9, -(2**31)]]))


@pytest.mark.parametrize("update_shape", [(1, 132), (4, 7), (0, 3), (9, 132)], ids=name_of)
def test_dynamic_update_slices_clamp(update_shape):
    def function(x, update, starts):
        return [lax.dynamic_update_slice(x, update * 2, tuple(each), allow_negative_indices=False) for each in starts]

    check(function, random((9, 132)), random(update_shape), np.int64([[2, 33], [-5, 2**40], [9, -(2**40)]]))


def test_a_gather_of_rows_moves_16_bytes_at_a_time():
    compiled = for_gpu(lambda table, i: table[i], abstract((100_000, 512)), abstract((200_000,), np.int32))
    assert "ld.global.nc.v4" in compiled.ptx
    assert "st.global.v4" in compiled.ptx


@pytest.mark.parametrize("shape", [(40, 300), (400, 30), (15, 800), (12_000,)], ids=str)
def test_a_gather_along_rows_that_are_then_cut_elsewhere(shape):
    x, places = random((30, 400)), np.random.default_rng(0).integers(0, 400, (30, 400), np.int32)
    check(lambda x, places: jnp.take_along_axis(x, places, 1).reshape(shape), x, places, target=TINY)
