// RUN: hlokit-opt %s -lhlo-wrap-in-fusion --split-input-file --verify-diagnostics | FileCheck %s

// A body on tensors, in custom syntax, that returns one tuple.
// CHECK-LABEL: func.func @tensor_body
// CHECK-NEXT: "lmhlo.fusion"() ({
// CHECK-COUNT-4: "lmhlo.tensor_load"
// CHECK-NEXT: %[[BOTH:.*]]:2 = "mhlo.reduce"
// CHECK-NOT: tuple
// CHECK: "lmhlo.tensor_store"(%[[BOTH]]#0, %arg4)
// CHECK-NEXT: "lmhlo.tensor_store"(%[[BOTH]]#1, %arg5)
// CHECK-NEXT: "lmhlo.terminator"
func.func @tensor_body(%x: memref<1x10xf32>, %n: memref<1x10xi32>, %x0: memref<f32>, %n0: memref<i32>,
                       %y: memref<1xf32>, %m: memref<1xi32>) {
  "lmhlo.reduce"(%x, %n, %x0, %n0, %y, %m) ( {
  ^bb0(%a: tensor<f32>, %i: tensor<i32>, %b: tensor<f32>, %j: tensor<i32>):  // no predecessors
    %0 = mhlo.maximum %a, %b : tensor<f32>
    %1 = mhlo.maximum %i, %j : tensor<i32>
    %2 = "mhlo.tuple"(%0, %1) : (tensor<f32>, tensor<i32>) -> tuple<tensor<f32>, tensor<i32>>
    "mhlo.return"(%2) : (tuple<tensor<f32>, tensor<i32>>) -> ()
  }) {dimensions = dense<1> : tensor<1xi64>}
      : (memref<1x10xf32>, memref<1x10xi32>, memref<f32>, memref<i32>, memref<1xf32>, memref<1xi32>) -> ()
  return
}

// -----

// CHECK-LABEL: func.func @buffer_body
// CHECK: "mhlo.reduce"
// CHECK-NEXT: ^bb0(%[[A:.*]]: tensor<f32>, %[[B:.*]]: tensor<f32>):
// CHECK-NEXT: %[[SUM:.*]] = "mhlo.add"(%[[A]], %[[B]])
// CHECK-NEXT: %[[COPY:.*]] = "mhlo.copy"(%[[SUM]])
// CHECK-NEXT: "mhlo.return"(%[[COPY]])
func.func @buffer_body(%x: memref<10xf32>, %init: memref<f32>, %y: memref<f32>) {
  "lmhlo.reduce"(%x, %init, %y) ({
  ^bb0(%a: memref<f32>, %b: memref<f32>, %out: memref<f32>):
    %sum = memref.alloc() : memref<f32>
    "lmhlo.add"(%a, %b, %sum) : (memref<f32>, memref<f32>, memref<f32>) -> ()
    "lmhlo.copy"(%sum, %out) : (memref<f32>, memref<f32>) -> ()
    "lmhlo.terminator"() : () -> ()
  }) {dimensions = dense<0> : tensor<1xi64>} : (memref<10xf32>, memref<f32>, memref<f32>) -> ()
  return
}

// -----

// CHECK-LABEL: func.func @layouts
// CHECK: "lmhlo.tensor_load"(%arg0) {minor_to_major = dense<[0, 1, 2]> : tensor<3xi64>}
// CHECK-NEXT: "mhlo.copy"
// CHECK-NEXT: "lmhlo.tensor_store"({{.*}}, %arg1) {minor_to_major = dense<[1, 0, 2]> : tensor<3xi64>}
!from = memref<2x3x4xf32, strided<[1, 2, 6]>>
!to = memref<2x3x4xf32, affine_map<(d0, d1, d2) -> (d2, d0, d1)>>
func.func @layouts(%x: !from, %y: !to) {
  "lmhlo.copy"(%x, %y) : (!from, !to) -> ()
  return
}

// -----

func.func @unwritten_output(%x: memref<10xf32>, %init: memref<f32>, %y: memref<f32>) {
  // expected-error @+1 {{leaves an output unwritten}}
  "lmhlo.reduce"(%x, %init, %y) ({
  ^bb0(%a: memref<f32>, %b: memref<f32>, %out: memref<f32>):
    "lmhlo.terminator"() : () -> ()
  }) {dimensions = dense<0> : tensor<1xi64>} : (memref<10xf32>, memref<f32>, memref<f32>) -> ()
  return
}

// -----

// Stores of each element of a tuple, in order, are its root.
// CHECK-LABEL: func.func @root_tuple
// CHECK: %[[A:.*]] = "lmhlo.tensor_load"
// CHECK-NEXT: %[[B:.*]] = "mhlo.abs"
// CHECK-NEXT: "lmhlo.tensor_store"(%[[A]], %arg1)
// CHECK-NEXT: "lmhlo.tensor_store"(%[[B]], %arg2)
!pair = tuple<tensor<f32>, tensor<f32>>
func.func @root_tuple(%x: memref<f32>, %y: memref<f32>, %z: memref<f32>) {
  "lmhlo.fusion"() ({
    %a = "lmhlo.tensor_load"(%x) : (memref<f32>) -> tensor<f32>
    %b = "mhlo.abs"(%a) : (tensor<f32>) -> tensor<f32>
    %pair = "mhlo.tuple"(%a, %b) : (tensor<f32>, tensor<f32>) -> !pair
    %0 = "mhlo.get_tuple_element"(%pair) {index = 0 : i32} : (!pair) -> tensor<f32>
    %1 = "mhlo.get_tuple_element"(%pair) {index = 1 : i32} : (!pair) -> tensor<f32>
    "lmhlo.tensor_store"(%0, %y) : (tensor<f32>, memref<f32>) -> ()
    "lmhlo.tensor_store"(%1, %z) : (tensor<f32>, memref<f32>) -> ()
    "lmhlo.terminator"() : () -> ()
  }) : () -> ()
  return
}

// -----

!pair = tuple<tensor<f32>, tensor<f32>>
func.func @elements_out_of_order(%x: memref<f32>, %y: memref<f32>, %z: memref<f32>) {
  "lmhlo.fusion"() ({
    %a = "lmhlo.tensor_load"(%x) : (memref<f32>) -> tensor<f32>
    // expected-error @+1 {{has a tuple inside a fusion}}
    %pair = "mhlo.tuple"(%a, %a) : (tensor<f32>, tensor<f32>) -> !pair
    %0 = "mhlo.get_tuple_element"(%pair) {index = 0 : i32} : (!pair) -> tensor<f32>
    %1 = "mhlo.get_tuple_element"(%pair) {index = 1 : i32} : (!pair) -> tensor<f32>
    "lmhlo.tensor_store"(%1, %y) : (tensor<f32>, memref<f32>) -> ()
    "lmhlo.tensor_store"(%0, %z) : (tensor<f32>, memref<f32>) -> ()
    "lmhlo.terminator"() : () -> ()
  }) : () -> ()
  return
}
