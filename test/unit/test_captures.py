"""Combiners that use values from outside, or hold arrays of their own."""

import numpy as np
import pytest
from support import assert_same, bf16, run


def capped_sum(array, dims, element="f32", result=""):
    """Gives %sum: the sum along the last dimension, but no more than %cap."""
    scalar, rank = f"tensor<{element}>", dims.count("x") + 1
    return f"""%sum = "stablehlo.reduce"({array}, %zero) ({{
      ^bb0(%left: {scalar}, %right: {scalar}):
        %total = stablehlo.add %left, %right : {scalar}
        %capped = stablehlo.minimum %total, %cap : {scalar}
        stablehlo.return %capped : {scalar}
      }}) {{dimensions = array<i64: {rank - 1}>}} : (tensor<{dims}x{element}>, {scalar}) -> tensor<{result}{element}>"""


def test_a_captured_result_of_a_reduce_is_the_same_for_all_rows():
    text = f"""func.func @main(%x: tensor<4x64xf32>) -> tensor<4xf32> {{
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %most = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [1]
        : (tensor<4x64xf32>, tensor<f32>) -> tensor<4xf32>
      %first = stablehlo.slice %most [0:1] : (tensor<4xf32>) -> tensor<1xf32>
      %cap = stablehlo.reshape %first : (tensor<1xf32>) -> tensor<f32>
      {capped_sum("%x", "4x64", result="4x")}
      return %sum : tensor<4xf32>
    }}"""
    assert_same(*run(text, np.arange(256, dtype=np.float32).reshape(4, 64)), np.float32([63] * 4))


@pytest.mark.parametrize("length", [4, 300])
def test_a_captured_value_rounds_as_it_does_outside(length):
    text = f"""func.func @main(%x: tensor<{length}xbf16>, %large: tensor<bf16>, %one: tensor<bf16>) -> tensor<bf16> {{
      %zero = stablehlo.constant dense<0.0> : tensor<bf16>
      %rounded = stablehlo.add %large, %one : tensor<bf16>
      %cap = stablehlo.subtract %rounded, %large : tensor<bf16>
      {capped_sum("%x", str(length), "bf16")}
      return %sum : tensor<bf16>
    }}"""
    assert_same(*run(text, np.ones(length, bf16), bf16(256), bf16(1)), bf16(0))


@pytest.mark.parametrize("length", [4, 20])
def test_a_reduce_inside_a_map_captures_its_argument(length):
    array = f"tensor<{length}xf32>"
    text = f"""func.func @main(%x: {array}) -> {array} {{
      %mapped = "stablehlo.map"(%x) ({{
      ^bb0(%cap: tensor<f32>):
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %steps = stablehlo.iota dim = 0 : {array}
        {capped_sum("%steps", str(length))}
        stablehlo.return %sum : tensor<f32>
      }}) {{dimensions = array<i64: 0>}} : ({array}) -> {array}
      return %mapped : {array}
    }}"""
    x = np.arange(length, dtype=np.float32) ** 2
    assert_same(*run(text, x), np.minimum(x, np.float32(sum(range(length)))))
