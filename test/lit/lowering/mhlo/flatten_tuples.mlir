// RUN: hlokit-opt %s -hlo-flatten-tuples --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @signature(%arg0: tensor<f32>, %arg1: tensor<i32>, %arg2: tensor<i1>)
// CHECK-SAME: -> (tensor<i1>, tensor<i32>)
// CHECK-NEXT: return %arg2, %arg1
!pair = tuple<tensor<f32>, tuple<tensor<i32>>>
func.func @signature(%pair: !pair, %flag: tensor<i1>) -> tuple<tensor<i1>, tuple<tensor<i32>>> {
  %0 = "mhlo.get_tuple_element"(%pair) {index = 1} : (!pair) -> tuple<tensor<i32>>
  %1 = "mhlo.tuple"(%flag, %0) : (tensor<i1>, tuple<tensor<i32>>) -> tuple<tensor<i1>, tuple<tensor<i32>>>
  return %1 : tuple<tensor<i1>, tuple<tensor<i32>>>
}

// -----

// A root tuple(gte(a, 0), gte(a, 1)) is a.
// CHECK-LABEL: func.func @root
// CHECK-NOT: tuple
// CHECK: %[[BOTH:.*]]:2 = "mhlo.reduce"
// CHECK-NOT: tuple
// CHECK: "mhlo.return"(%[[BOTH]]#0, %[[BOTH]]#1)
!pair = tuple<tensor<f32>, tensor<f32>>
func.func @root(%x: tensor<9xf32>, %z: tensor<f32>) -> !pair {
  %0 = "mhlo.fusion"(%x, %z) ({
  ^bb0(%array: tensor<9xf32>, %init: tensor<f32>):
    %a = "mhlo.reduce"(%array, %array, %init, %init) ({
    ^bb0(%p: tensor<f32>, %q: tensor<f32>, %r: tensor<f32>, %s: tensor<f32>):
      "mhlo.return"(%p, %s) : (tensor<f32>, tensor<f32>) -> ()
    }) {dimensions = array<i64: 0>} : (tensor<9xf32>, tensor<9xf32>, tensor<f32>, tensor<f32>) -> !pair
    %first = "mhlo.get_tuple_element"(%a) {index = 0} : (!pair) -> tensor<f32>
    %second = "mhlo.get_tuple_element"(%a) {index = 1} : (!pair) -> tensor<f32>
    %root = "mhlo.tuple"(%first, %second) : (tensor<f32>, tensor<f32>) -> !pair
    "mhlo.return"(%root) : (!pair) -> ()
  }) : (tensor<9xf32>, tensor<f32>) -> !pair
  return %0 : !pair
}

// -----

!pair = tuple<tensor<f32>, tensor<f32>>
func.func @not_the_root(%x: tensor<f32>) -> tensor<f32> {
  %0 = "mhlo.fusion"(%x) ({
  ^bb0(%a: tensor<f32>):
    // expected-error @+1 {{has a tuple inside a fusion, where only the root may be one}}
    %pair = "mhlo.tuple"(%a, %a) : (tensor<f32>, tensor<f32>) -> !pair
    %second = "mhlo.get_tuple_element"(%pair) {index = 1} : (!pair) -> tensor<f32>
    "mhlo.return"(%second) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
