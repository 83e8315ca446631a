// RUN: hlokit-opt %s -scatter-expander -hlo-clean-up | FileCheck %s

// Each iteration reads a window, combines it, and writes it back unless it is out of bounds.
// CHECK-NOT: mhlo.scatter
// CHECK: "mhlo.while"
// CHECK: %[[OLD:.*]] = "mhlo.dynamic_slice"(%[[STATE:[a-z0-9]*]], {{.*}} : (tensor<5x3xf32>, {{.*}} -> tensor<1x3xf32>
// CHECK: %[[NEW:.*]] = "mhlo.multiply"(%[[OLD]], {{.*}} -> tensor<1x3xf32>
// CHECK: %[[KEPT:.*]] = "mhlo.select"({{.*}}, %[[NEW]], %[[OLD]])
// CHECK: "mhlo.dynamic_update_slice"(%[[STATE]], %[[KEPT]],
// CHECK-NOT: mhlo.scatter
func.func @main(%x: tensor<5x3xf32>, %ids: tensor<2xi32>, %updates: tensor<2x3xf32>) -> tensor<5x3xf32> {
  %0 = "stablehlo.scatter"(%x, %ids, %updates) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    %product = stablehlo.multiply %old, %new : tensor<f32>
    stablehlo.return %product : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0],
      scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
      : (tensor<5x3xf32>, tensor<2xi32>, tensor<2x3xf32>) -> tensor<5x3xf32>
  return %0 : tensor<5x3xf32>
}
