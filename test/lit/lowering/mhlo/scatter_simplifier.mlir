// RUN: hlokit-opt %s -scatter-simplifier | FileCheck %s

// CHECK-LABEL: func.func @columns
// CHECK-DAG: %[[INDICES:.*]] = "mhlo.reshape"(%arg1) : (tensor<2x3xi32>) -> tensor<6x1xi32>
// CHECK-DAG: %[[OPERAND:.*]] = "mhlo.transpose"(%arg0) {{.*}} -> tensor<9x4xf32>
// CHECK: %[[UPDATES:.*]] = "mhlo.transpose"({{.*}}) {{.*}} -> tensor<6x1x4xf32>
// CHECK-NEXT: %[[RESULT:.*]] = "mhlo.scatter"(%[[OPERAND]], %[[INDICES]], %[[UPDATES]])
// CHECK: mhlo.add
// CHECK: scatter_dimension_numbers = {index_vector_dim = 1 : i64, scatter_dims_to_operand_dims = dense<0> : tensor<1xi64>, update_window_dims = dense<[1, 2]> : tensor<2xi64>}, unique_indices = true
// CHECK-NEXT: "mhlo.transpose"(%[[RESULT]]) {{.*}} -> tensor<4x9xf32>
func.func @columns(%x: tensor<4x9xf32>, %ids: tensor<2x3xi32>, %updates: tensor<4x2x3xf32>) -> tensor<4x9xf32> {
  %0 = "stablehlo.scatter"(%x, %ids, %updates) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    %sum = stablehlo.add %old, %new : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) {unique_indices = true, scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0],
      inserted_window_dims = [1], scatter_dims_to_operand_dims = [1], index_vector_dim = 2>}
      : (tensor<4x9xf32>, tensor<2x3xi32>, tensor<4x2x3xf32>) -> tensor<4x9xf32>
  return %0 : tensor<4x9xf32>
}

// CHECK-LABEL: func.func @already_simple
// CHECK-NEXT: %[[RESULT:.*]] = "mhlo.scatter"(%arg0, %arg1, %arg2)
// CHECK: return %[[RESULT]]
func.func @already_simple(%x: tensor<9xf32>, %ids: tensor<6x1xi32>, %updates: tensor<6x2xf32>) -> tensor<9xf32> {
  %0 = "stablehlo.scatter"(%x, %ids, %updates) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    stablehlo.return %new : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], scatter_dims_to_operand_dims = [0],
      index_vector_dim = 1>} : (tensor<9xf32>, tensor<6x1xi32>, tensor<6x2xf32>) -> tensor<9xf32>
  return %0 : tensor<9xf32>
}
