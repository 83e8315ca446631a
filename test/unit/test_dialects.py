"""The builders, and programs that are written in mhlo or lmhlo by hand."""

from contextlib import contextmanager

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import func
from support import ALL_TYPES, FULL, TINY, assert_same, name_of, random, run, small_integers

import hlokit
from hlokit.dialects import create_context, lmhlo, mhlo
from hlokit.dialects.literals import dense_attribute, dense_values
from hlokit.dialects.shapes import ELEMENT_TYPES, F32, I32, Shape, shape_of
from hlokit.dialects.traversal import terminator, types_of, update_function_type


@contextmanager
def main_function(*argument_types):
    with create_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            function = func.FuncOp("main", (list(map(ir.Type.parse, argument_types)), []))
        with ir.InsertionPoint(function.add_entry_block()):
            yield module, *function.arguments
        update_function_type(function, types_of(terminator(function.entry_block).operands))


def test_mhlo_builders_infer_their_types():
    with main_function("tensor<4x6xf32>") as (module, x):
        zero = mhlo.constant(0, Shape((), F32))
        padded = mhlo.pad(mhlo.transpose(mhlo.slice_(x, [0, 1], [4, 6], [1, 2]), [1, 0]), zero, [1, 0], [0, 0])
        joined = mhlo.concatenate([padded, mhlo.reverse(padded, [1])], 0)
        [total] = mhlo.fusion([joined, zero], lambda a, b: mhlo.reduce([mhlo.multiply(a, a)], [b], [0], mhlo.add))
        result = mhlo.get_tuple_element(mhlo.tuple_([zero, mhlo.convert(total, I32)]), 1)
        assert (shape_of(joined), shape_of(result)) == (Shape((8, 4), F32), Shape((4,), I32))
        func.return_([result])
    x = small_integers((4, 6))
    squares = (x[:, 1::2] ** 2).sum(1).astype(np.int32)
    assert_same(*run(module, x), squares + squares[::-1])


@pytest.mark.parametrize(("start", "expected"), [(1, 64), (3, -96), (100, 50)])
def test_builders_take_regions_as_functions(start, expected):
    def number(value):
        return mhlo.constant(value, Shape((), I32))

    with main_function("tensor<i32>") as (module, x):
        [doubled] = mhlo.while_([x], lambda n: mhlo.compare(n, "LT", number(50)), lambda n: [mhlo.add(n, n)])
        others = [lambda: [mhlo.negate(doubled)], lambda: [mhlo.clamp(number(0), doubled, number(50))]]
        is_one, choice = mhlo.compare(x, "EQ", number(1)), mhlo.subtract(x, number(3))
        func.return_(mhlo.if_(is_one, lambda: [doubled], lambda: mhlo.case(choice, others)))
    assert run(module, np.int32(start)) == [expected]


def test_a_builder_refuses_an_invalid_op_and_leaves_nothing_behind():
    with main_function("tensor<4xf32>", "tensor<5xf32>") as (module, x, y):
        with pytest.raises(hlokit.CompileError, match="needs operands of one type"):
            mhlo.add(x, y)
        func.return_([])
    assert "mhlo" not in str(module)


def test_lmhlo_builders():
    with main_function("memref<4x6xf32>", "memref<6x4xf32>") as (module, x, y):
        temporary = lmhlo.alloc(y.type)
        lmhlo.into([temporary], [mhlo.transpose(x, [1, 0])])
        with lmhlo.fusion():
            lmhlo.tensor_store(mhlo.negate(lmhlo.tensor_load(temporary)), y)
        func.return_([])
    x = random((4, 6))
    assert_same(*run(module, x), -x.T)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=name_of)
@pytest.mark.parametrize("size", [1, 8, 150])
def test_dense_attributes_keep_every_value(dtype, size):
    element = next(each for each in ELEMENT_TYPES.values() if each.dtype == dtype)
    values = random(size, dtype)
    if element.is_float:
        values[:4] = [np.nan, -np.inf, -0.0, 1e-40][:size]
    with create_context(), ir.Location.unknown():
        assert_same(np.broadcast_to(dense_values(dense_attribute(values, Shape((size,), element))), size), values)


def memref(dims, strides):
    return f"memref<{'x'.join(map(str, dims))}xf32, strided<{list(strides)}>>"


BODIES = {
    "tensors": """^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
        %sum = mhlo.add %a, %c : tensor<f32>
        %most = mhlo.maximum %b, %d : tensor<f32>
        %both = "mhlo.tuple"(%sum, %most) : (tensor<f32>, tensor<f32>) -> tuple<tensor<f32>, tensor<f32>>
        "mhlo.return"(%both) : (tuple<tensor<f32>, tensor<f32>>) -> ()""",
    "memrefs": """^bb0(%a: !scalar, %b: !scalar, %c: !scalar, %d: !scalar, %sum: !scalar, %most: !scalar):
        "lmhlo.add"(%a, %c, %sum) : (!scalar, !scalar, !scalar) -> ()
        "lmhlo.maximum"(%b, %d, %most) : (!scalar, !scalar, !scalar) -> ()
        "lmhlo.terminator"() : () -> ()""",
}


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("target", [FULL, TINY], ids=name_of)
@pytest.mark.parametrize("strides", [(3500, 50, 1), (1, 6, 420), (70, 1, 420)], ids=name_of)
def test_an_lmhlo_reduce_with_layouts(body, strides, target):
    source = f"""
        !scalar = memref<f32>
        !input = {memref((6, 70, 50), strides)}
        !sums = {memref((6, 50), (1, 6))}
        func.func @main(%x: !input, %init: !scalar, %sums: !sums, %maxima: memref<6x50xf32>) {{
          "lmhlo.reduce"(%x, %x, %init, %init, %sums, %maxima) ({{ {BODIES[body]} }})
            {{dimensions = dense<1> : tensor<1xi64>}}
            : (!input, !input, !scalar, !scalar, !sums, memref<6x50xf32>) -> ()
          return
        }}"""
    x = small_integers((6, 70, 50)) * np.arange(50, dtype=np.float32)
    sums, maxima = run(source, x, np.float32(0), target=target)
    assert_same(sums, x.sum(1))
    assert_same(maxima, x.max(1))


def test_a_copy_changes_the_layout_but_not_the_array():
    wide, tall = memref((70, 90), (90, 1)), memref((70, 90), (1, 70))
    executable = hlokit.compile(f"""func.func @main(%x: {wide}, %y: {tall}) {{
        "lmhlo.copy"(%x, %y) : ({wide}, {tall}) -> ()
        "lmhlo.terminator"() : () -> () }}""")
    result = executable(x := random((70, 90)))
    assert np.asarray(result).flags.f_contiguous
    assert_same(result, x)
    assert_same(executable(result), x)


def test_an_argument_that_is_updated_in_place_is_copied_first():
    executable = hlokit.compile("""
        !buffer = memref<40x40xf32>
        memref.global "private" constant @ones : !buffer = dense<1.0>
        func.func @main(%x: !buffer) {
          %ones = memref.get_global @ones : !buffer
          "lmhlo.add"(%x, %ones, %x) : (!buffer, !buffer, !buffer) -> ()
          "lmhlo.transpose"(%x, %x) {permutation = array<i64: 1, 0>} : (!buffer, !buffer) -> ()
          return
        }""")
    argument = hlokit.to_device(x := random((40, 40)))
    assert_same(executable(argument), (x + 1).T)
    assert_same(argument, x)


def test_a_fusion_may_store_arrays_of_different_sizes_over_its_own_input():
    doubled, head = run(
        """func.func @main(%x: memref<9xi32>, %head: memref<2xi32>) {
          "lmhlo.fusion"() ({
            %0 = "lmhlo.tensor_load"(%x) : (memref<9xi32>) -> tensor<9xi32>
            %1 = mhlo.add %0, %0 : tensor<9xi32>
            %2 = stablehlo.slice %0 [1:3] : (tensor<9xi32>) -> tensor<2xi32>
            "lmhlo.tensor_store"(%1, %x) : (tensor<9xi32>, memref<9xi32>) -> ()
            "lmhlo.tensor_store"(%2, %head) : (tensor<2xi32>, memref<2xi32>) -> ()
            "lmhlo.terminator"() : () -> ()
          }) : () -> ()
          return
        }""",
        np.arange(9, dtype=np.int32),
    )
    assert (doubled.tolist(), head.tolist()) == (list(range(0, 18, 2)), [1, 2])


def test_ops_that_jax_does_not_write():
    [powers, ordered] = run(
        """func.func @main(%x: tensor<6xi32>, %y: tensor<6xi32>, %a: tensor<4xf32>, %b: tensor<4xf32>)
            -> (tensor<6xi32>, tensor<4xi1>) {
          %0 = stablehlo.power %x, %y : tensor<6xi32>
          %1 = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
          return %0, %1 : tensor<6xi32>, tensor<4xi1>
        }""",
        np.int32([2, -3, 0, 2, -1, 3]),
        np.int32([10, 3, 0, -1, -3, 100]),
        np.float32([-0.0, np.inf, -2, 1]),
        np.float32([0.0, np.nan, -3, 1]),
    )
    assert powers.tolist() == [1024, -27, 1, 0, -1, np.array(3**100 % 2**32, np.uint32).view(np.int32)]
    assert ordered.tolist() == [True, True, False, False]


def test_an_lmhlo_gather_from_an_empty_array_gives_zeros():
    source = """func.func @main(%table: memref<0xi32>, %ids: memref<64xi32>, %out: memref<64xi32>) {
      "lmhlo.gather"(%table, %ids, %out) {slice_sizes = array<i64: 0>, dimension_numbers = {
          collapsed_slice_dims = array<i64: 0>, start_index_map = array<i64: 0>, index_vector_dim = 1}}
        : (memref<0xi32>, memref<64xi32>, memref<64xi32>) -> ()
      return
    }"""
    assert_same(*run(source, np.int32([]), random(64, np.int32)), np.zeros(64, np.int32))
