// RUN: hlokit-opt %s -hlo-legalize-to-lhlo | FileCheck %s

// CHECK-LABEL: func.func @results_are_arguments
// CHECK-SAME: %arg0: memref<4xf32> {lmhlo.params = 0 : i64}, %arg1: memref<4xf32> {lmhlo.output_index = 0 : i64}
// CHECK-NEXT: %[[TEMPORARY:.*]] = memref.alloc() : memref<4xf32>
// CHECK-NEXT: "lmhlo.abs"(%arg0, %[[TEMPORARY]])
// CHECK-NEXT: "lmhlo.add"(%[[TEMPORARY]], %arg0, %arg1)
// CHECK-NEXT: "lmhlo.copy"(%arg1, %arg2)
// CHECK-NEXT: "lmhlo.copy"(%arg0, %arg3)
// CHECK-NEXT: return
func.func @results_are_arguments(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %0 = "mhlo.abs"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "mhlo.add"(%0, %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %1, %1, %x : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: func.func @variadic_reduce
// CHECK-NEXT: "lmhlo.reduce"(%arg0, %arg1, %arg2, %arg3, %arg4, %arg5) ({
// CHECK-NEXT: ^bb0(%[[A:.*]]: tensor<f32>, %[[I:.*]]: tensor<i32>, %[[B:.*]]: tensor<f32>, %[[J:.*]]: tensor<i32>):
// CHECK-NEXT: %[[F:.*]] = "mhlo.maximum"(%[[A]], %[[B]])
// CHECK-NEXT: %[[N:.*]] = "mhlo.maximum"(%[[I]], %[[J]])
// CHECK-NEXT: "mhlo.return"(%[[F]], %[[N]])
func.func @variadic_reduce(%x: tensor<1x10xf32>, %n: tensor<1x10xi32>, %x0: tensor<f32>, %n0: tensor<i32>)
    -> (tensor<1xf32>, tensor<1xi32>) {
  %0, %1 = "mhlo.reduce"(%x, %n, %x0, %n0) ( {
  ^bb0(%a: tensor<f32>, %i: tensor<i32>, %b: tensor<f32>, %j: tensor<i32>):
    %float = "mhlo.maximum"(%a, %b) {} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %integer = "mhlo.maximum"(%i, %j) {} : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "mhlo.return"(%float, %integer) : (tensor<f32>, tensor<i32>) -> ()
  }) {dimensions = dense<1> : tensor<1xi64>}
      : (tensor<1x10xf32>, tensor<1x10xi32>, tensor<f32>, tensor<i32>) -> (tensor<1xf32>, tensor<1xi32>)
  return %0, %1 : tensor<1xf32>, tensor<1xi32>
}

// CHECK-LABEL: func.func @fusion
// CHECK-NEXT: "lmhlo.fusion"() ({
// CHECK-NEXT: %[[IN:.*]] = "lmhlo.tensor_load"(%arg0)
// CHECK-NEXT: %[[OUT:.*]] = "mhlo.abs"(%[[IN]])
// CHECK-NEXT: "lmhlo.tensor_store"(%[[OUT]], %arg1)
func.func @fusion(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "mhlo.fusion"(%x) ({
  ^bb0(%a: tensor<4xf32>):
    %1 = "mhlo.abs"(%a) : (tensor<4xf32>) -> tensor<4xf32>
    "mhlo.return"(%1) : (tensor<4xf32>) -> ()
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
