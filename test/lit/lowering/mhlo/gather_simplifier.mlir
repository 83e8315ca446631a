// RUN: hlokit-opt %s -gather-simplifier | FileCheck %s
// RUN: hlokit-opt %s -remove-batching-dims | FileCheck %s --check-prefix=BATCHING

// CHECK-LABEL: func.func @vectors_first
// CHECK: "mhlo.gather"
// CHECK-SAME: {index_vector_dim = 1 : i64, offset_dims = dense<[1, 2, 3]> : tensor<3xi64>, start_index_map = dense<[0, 1]> : tensor<2xi64>}
// CHECK-SAME: slice_sizes = dense<[1, 2, 5]>
// CHECK-SAME: (tensor<6x4x5xf32>, tensor<7x2xi32>) -> tensor<7x1x2x5xf32>
// BATCHING-LABEL: func.func @vectors_first
// BATCHING-NEXT: "mhlo.gather"(%arg0, %arg1)
func.func @vectors_first(%x: tensor<4x5x6xf32>, %ids: tensor<2x7xi32>) -> tensor<2x7x5xf32> {
  %0 = "stablehlo.gather"(%x, %ids) {slice_sizes = array<i64: 2, 5, 1>, dimension_numbers = #stablehlo.gather<
      offset_dims = [0, 2], collapsed_slice_dims = [2], start_index_map = [2, 0], index_vector_dim = 0>}
      : (tensor<4x5x6xf32>, tensor<2x7xi32>) -> tensor<2x7x5xf32>
  return %0 : tensor<2x7x5xf32>
}

// CHECK-LABEL: func.func @batched
// CHECK-NOT: batching
// BATCHING-LABEL: func.func @batched
// BATCHING-NEXT: %[[ROWS:.*]] = "mhlo.iota"() {iota_dimension = 0 : i64} : () -> tensor<4x3x1xi32>
// BATCHING-NEXT: %[[BOTH:.*]] = "mhlo.concatenate"(%[[ROWS]], %arg1) {dimension = 2 : i64}
// BATCHING-NEXT: "mhlo.gather"(%arg0, %[[BOTH]]) {dimension_numbers = {collapsed_slice_dims = dense<[0, 1]> : tensor<2xi64>, index_vector_dim = 2 : i64, start_index_map = dense<[0, 1]> : tensor<2xi64>}
func.func @batched(%x: tensor<4x9xf32>, %ids: tensor<4x3x1xi32>) -> tensor<4x3xf32> {
  %0 = "stablehlo.gather"(%x, %ids) {slice_sizes = array<i64: 1, 1>, dimension_numbers = #stablehlo.gather<
      collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0],
      start_index_map = [1], index_vector_dim = 2>} : (tensor<4x9xf32>, tensor<4x3x1xi32>) -> tensor<4x3xf32>
  return %0 : tensor<4x3xf32>
}
