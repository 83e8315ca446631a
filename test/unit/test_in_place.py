"""When an update or a loop takes over a buffer, and that results stay right when it must not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import TINY, assert_same, check, compile_checked, random, results_of, run, stablehlo

import hlokit
from hlokit.runtime.thunks import ConditionalThunk, CopyThunk, KernelThunk, MemsetThunk, SequentialThunk, WhileThunk

X, IDS, ROWS = random((40, 8), np.int32), np.int32([5, 39, 5, 0]), random((4, 8), np.int32, 1)
UPDATES = pytest.mark.parametrize(
    "update",
    [
        lambda x, ids, rows: x.at[ids].add(rows),
        lambda x, ids, rows: lax.dynamic_update_slice(x, rows, (ids[0], np.int32(0))),
    ],
    ids=["scatter", "dynamic_update_slice"],
)


def kinds(thunks):
    return [kinds(each.thunks) if isinstance(each, SequentialThunk) else type(each) for each in thunks]


def check_donating(function, *inputs, target=TINY):
    """With every argument donated. Gives the executable."""
    executable = compile_checked(stablehlo(function, *inputs, donate_argnums=range(len(inputs))), target)
    results = results_of(executable, *map(hlokit.to_device, inputs))
    for got, want in zip(results, jax.tree.leaves(jax.jit(function)(*inputs)), strict=True):
        assert_same(got, want)
    return executable


pytestmark = pytest.mark.filterwarnings("ignore:Some donated buffers")


@UPDATES
def test_a_parameter_is_copied_and_that_is_one_instruction(update):
    executable, x = check(update, X, IDS, ROWS), hlokit.to_device(X)
    assert kinds(executable.thunks) == [[CopyThunk, KernelThunk]]
    assert len(executable.profile(x, IDS, ROWS)) == 1
    assert_same(x, X)


@UPDATES
def test_a_donated_parameter_is_updated_by_a_bare_kernel(update):
    executable, x = check_donating(update, X, IDS, ROWS), hlokit.to_device(X)
    assert kinds(executable.thunks) == [KernelThunk]
    assert len(executable.profile(x, IDS, ROWS)) == 1
    address = x.memory.address
    assert executable(x, IDS, ROWS).memory.address == address
    for use in np.asarray, lambda used: executable(used, IDS, ROWS):
        with pytest.raises(hlokit.ArgumentError, match="was donated"):
            use(x)


@UPDATES
def test_a_constant_operand_is_a_fill(update):
    executable = check(lambda ids, rows: update(jnp.full_like(X, 7), ids, rows), IDS, ROWS)
    assert kinds(executable.thunks) == [[MemsetThunk, KernelThunk]]


@UPDATES
def test_a_dead_operand_is_updated_in_place(update):
    executable = check(lambda x, ids, rows: update(update(x, ids, rows), ids[::-1], rows), X, IDS, ROWS)
    assert kinds(executable.thunks) == [[CopyThunk, KernelThunk], KernelThunk]
    assert executable.program.arena_bytes == 0


@UPDATES
@pytest.mark.parametrize(
    "program",
    [
        lambda update, x, ids, rows: update(x, ids, x[4:8]),
        lambda update, x, ids, rows: update(x, x[:4, 0] % 40, x[::-1][:4] + rows),
        lambda update, x, ids, rows: (update(x, ids, rows), x),
        lambda update, x, ids, rows: (y := update(x, ids, rows), y, update(y, ids, rows)),
        lambda update, x, ids, rows: (update(x, ids, rows), update(x, ids[::-1], rows)),
        lambda update, x, ids, rows: update(x, ids, rows) + x,
        lambda update, x, ids, rows: (x.sum(0) + update(x, ids, rows)[5], x[5] + 1),
    ],
    ids=[
        "reads itself",
        "indexes itself",
        "also returned",
        "returned twice",
        "two updates",
        "read after",
        "read around",
    ],
)
def test_hazards(update, program):
    check_donating(lambda *inputs: program(update, *inputs), X, IDS, ROWS)


def test_an_update_as_large_as_its_operand_that_reads_it():
    check_donating(lambda x, ids: x.at[ids].add(x[::-1]), X, np.arange(40, dtype=np.int32) // 2)


def test_reading_a_part_first_spares_the_copy():
    executable = check_donating(lambda x, ids: x.at[ids].set(x[ids[::-1]] + 1, unique_indices=True), X, IDS[1:])
    assert kinds(executable.thunks) == [KernelThunk, KernelThunk]


def test_donating_by_number_and_what_is_left_alone():
    executable = hlokit.compile(stablehlo(lambda x, y: x.at[3].add(y[0]), X, X), donate_argnums=[0, 1])
    expected = X.copy()
    expected[3] += X[0]
    host, foreign, unused, twice = X.copy(), jnp.asarray(X), hlokit.to_device(X), hlokit.to_device(X)
    for arguments in (host, unused), (foreign, unused), (twice, twice):
        assert_same(executable(*arguments), expected)
        for argument in arguments:
            assert_same(argument, X)
    with pytest.raises(hlokit.CompileError, match="has no argument 2 to donate"):
        hlokit.compile(stablehlo(jnp.add, X, X), donate_argnums=[2])


def test_a_donated_parameter_may_serve_as_a_temporary():
    executable = hlokit.compile(stablehlo(lambda x, ids: x.at[ids].add(1).max(), X, IDS), donate_argnums=0)
    assert_same(executable(hlokit.to_device(X), IDS), jnp.asarray(X).at[IDS].add(1).max())
    assert kinds(executable.thunks) == [KernelThunk, KernelThunk]


def test_hand_written_lmhlo_that_scatters_a_buffer_into_itself():
    [result] = run(
        """func.func @main(%x: memref<4xi32>) {
          "lmhlo.scatter"(%x, %x, %x, %x) ({
          ^bb0(%a: memref<i32>, %b: memref<i32>, %out: memref<i32>):
            "lmhlo.add"(%a, %b, %out) : (memref<i32>, memref<i32>, memref<i32>) -> ()
            "lmhlo.terminator"() : () -> ()
          }) {scatter_dimension_numbers = {index_vector_dim = 1, inserted_window_dims = array<i64: 0>,
                                           scatter_dims_to_operand_dims = array<i64: 0>}}
            : (memref<4xi32>, memref<4xi32>, memref<4xi32>, memref<4xi32>) -> ()
          return
        }""",
        np.int32([1, 2, 3, 3]),
    )
    assert result.tolist() == [1, 3, 5, 9]


@pytest.mark.parametrize("trips", [0, 1, 5])
@pytest.mark.parametrize(
    "step",
    [
        lambda a, b, c: (b, a, c),
        lambda a, b, c: (b, c, a + b),
        lambda a, b, c: (a.T + b, b + a, c),
        lambda a, b, c: (total := a + c, total, a),
        lambda a, b, c: (a.at[0].add(b[1]), a, c.at[1].set(c[0] + a[0])),
        lambda a, b, c: (b.at[2].set(1), a.at[3].add(b[2]), jnp.ones_like(c)),
        lambda a, b, c: (a - a.max(0), lax.fori_loop(0, 2, lambda i, x: x.at[i].add(a[i]), b), c + b),
        lambda a, b, c: (lax.cond(a[0, 0] % 2 == 0, lambda: a.at[0].add(1), lambda: b + a.T), b, c + a),
    ],
    ids=["swap", "rotate", "transpose", "same twice", "update", "update and swap", "nested", "branch"],
)
def test_loop_state(step, trips):
    def function(a, b, limit):
        state = lax.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, *step(*s[1:])), (0, a, b, a))
        return *state, b

    check_donating(function, random((20, 20), np.int32), random((20, 20), np.int32, 1), np.int64(trips))


def test_a_scan_copies_nothing_in_its_loop():
    executable = check(
        lambda x: lax.scan(lambda total, row: (total - total.max() + row,) * 2, x[0], x), random((9, 300))
    )
    [loop] = [each for each in executable.thunks if isinstance(each, WhileThunk)]
    assert set(kinds(loop.body)) == {KernelThunk}
    assert len(executable.profile(random((9, 300)))) == len(executable.thunks)


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 7])
def test_case_and_if(index):
    [picked, tested] = run(
        """func.func @main(%index: tensor<i32>, %x: tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>) {
          %0 = "stablehlo.case"(%index) ({
            stablehlo.return %x : tensor<2xi32>
          }, {
            %1 = stablehlo.negate %x : tensor<2xi32>
            stablehlo.return %1 : tensor<2xi32>
          }, {
            %1 = stablehlo.constant dense<[8, 9]> : tensor<2xi32>
            stablehlo.return %1 : tensor<2xi32>
          }) : (tensor<i32>) -> tensor<2xi32>
          %flag = stablehlo.convert %index : (tensor<i32>) -> tensor<i1>
          %2 = "stablehlo.if"(%flag) ({
            stablehlo.return %0 : tensor<2xi32>
          }, {
            %1 = stablehlo.add %0, %x : tensor<2xi32>
            stablehlo.return %1 : tensor<2xi32>
          }) : (tensor<i1>) -> tensor<2xi32>
          return %0, %2 : tensor<2xi32>, tensor<2xi32>
        }""",
        np.int32(index),
        np.int32([1, 2]),
    )
    assert picked.tolist() == {0: [1, 2], 1: [-1, -2]}.get(index, [8, 9])
    assert tested.tolist() == (picked.tolist() if index else [2, 4])


@pytest.mark.parametrize("flag", [False, True])
def test_a_branch_updates_a_dead_operand_in_place(flag):
    executable = check_donating(lambda x, p: lax.cond(p, lambda: x.at[3].add(1), lambda: x), X, np.bool_(flag))
    [conditional] = [each for each in executable.thunks if isinstance(each, ConditionalThunk)]
    assert sorted(map(kinds, conditional.branches), key=len) == [[], [KernelThunk]]


def test_hand_written_lmhlo_control_flow():
    [result] = run(
        """!scalar = memref<i32>
        func.func @main(%limit: !scalar, %power: !scalar) {
          %again = memref.alloc() : memref<i1>
          "lmhlo.constant"(%power) {value = dense<1> : tensor<i32>} : (!scalar) -> ()
          "lmhlo.while"(%again) ({
            "lmhlo.compare"(%power, %limit, %again) {comparison_direction = "LT"} : (!scalar, !scalar, memref<i1>) -> ()
            "lmhlo.terminator"() : () -> ()
          }, {
            "lmhlo.add"(%power, %power, %power) : (!scalar, !scalar, !scalar) -> ()
            "lmhlo.terminator"() : () -> ()
          }) : (memref<i1>) -> ()
          return
        }""",
        np.int32(100),
    )
    assert result == 128


def test_deeply_nested_branches_with_many_results_compile():
    def function(choice, *arrays):
        def from_depth(depth):
            if depth == 9:
                return list(arrays)
            return lax.cond(choice == depth, lambda: [x + depth + 1 for x in arrays], lambda: from_depth(depth + 1))

        return from_depth(0)

    check(function, np.int32(7), *(random(4, np.int32, seed) for seed in range(8)))
