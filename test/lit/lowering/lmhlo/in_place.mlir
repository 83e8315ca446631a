// RUN: hlokit-opt %s -hlo-legalize-to-lhlo | FileCheck %s
// RUN: hlokit-opt %s -hlo-fusion -scatter-simplifier -scatter-expander | FileCheck %s --check-prefix=FUSED
// FUSED-COUNT-3: "mhlo.scatter"
// RUN: hlokit-run %s --emit=thunks | FileCheck %s --check-prefix=THUNKS

// The first scatter may not write to its parameter. The second takes over the first's buffer, and the third the
// buffer of a parameter that is donated.
// CHECK-LABEL: func.func @main
// CHECK-SAME: %arg1: memref<9xf32> {lmhlo.donated = true, lmhlo.output_index = 1 : i64, lmhlo.params = 1 : i64}
// CHECK-NEXT: "lmhlo.scatter"(%arg0, %arg2, %arg3, %arg4)
// CHECK: "lmhlo.scatter"(%arg4, %arg2, %arg3, %arg4)
// CHECK: "lmhlo.scatter"(%arg1, %arg2, %arg3, %arg1)

// THUNKS: sequential
// THUNKS-NEXT: copy parameter 0 to result 0
// THUNKS-NEXT: kernel scatter
// THUNKS-NEXT: {{^}}kernel scatter
// THUNKS-NEXT: {{^}}kernel scatter
#numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
!array = tensor<9xf32>
func.func @main(%x: !array, %y: !array {tf.aliasing_output = 1 : i32}, %ids: tensor<2xi32>, %updates: tensor<2xf32>)
    -> (!array, !array) {
  %0 = "stablehlo.scatter"(%x, %ids, %updates) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    stablehlo.return %new : tensor<f32>
  }) {scatter_dimension_numbers = #numbers} : (!array, tensor<2xi32>, tensor<2xf32>) -> !array
  %1 = "stablehlo.scatter"(%0, %ids, %updates) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    stablehlo.return %new : tensor<f32>
  }) {scatter_dimension_numbers = #numbers} : (!array, tensor<2xi32>, tensor<2xf32>) -> !array
  %2 = "stablehlo.scatter"(%y, %ids, %updates) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    stablehlo.return %new : tensor<f32>
  }) {scatter_dimension_numbers = #numbers} : (!array, tensor<2xi32>, tensor<2xf32>) -> !array
  return %1, %2 : !array, !array
}

// CHECK-LABEL: func.func @loop
// CHECK-NEXT: "lmhlo.copy"(%arg0, %arg2)
// CHECK-NEXT: %[[AGAIN:.*]] = memref.alloc() : memref<i1>
// CHECK-NEXT: "lmhlo.while"(%[[AGAIN]]) ({
// CHECK-NEXT: "lmhlo.compare"(%arg2, %arg1, %[[AGAIN]])
// CHECK: "lmhlo.add"(%arg2, %arg2, %arg2)
// CHECK-NEXT: "lmhlo.terminator"
func.func @loop(%start: tensor<i32>, %limit: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.while(%x = %start) : tensor<i32>
  cond {
    %1 = stablehlo.compare LT, %x, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %1 = stablehlo.add %x, %x : tensor<i32>
    stablehlo.return %1 : tensor<i32>
  }
  return %0 : tensor<i32>
}
