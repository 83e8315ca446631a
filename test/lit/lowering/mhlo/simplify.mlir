// RUN: hlokit-opt %s -hlo-simplify -hlo-dce | FileCheck %s

// CHECK-LABEL: func.func @movements_cancel
// CHECK-NEXT: return %arg0
func.func @movements_cancel(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 2] : (tensor<2x3xf32>) -> tensor<2x1x3xf32>
  %3 = stablehlo.reshape %2 : (tensor<2x1x3xf32>) -> tensor<2x3xf32>
  %4 = stablehlo.convert %3 : tensor<2x3xf32>
  return %4 : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @slices_merge
// CHECK-NEXT: "mhlo.slice"(%arg0) {limit_indices = dense<10> : tensor<1xi64>, start_indices = dense<3> : tensor<1xi64>, strides = dense<6> : tensor<1xi64>}
func.func @slices_merge(%x: tensor<20xf32>) -> tensor<2xf32> {
  %0 = stablehlo.slice %x [1:19:2] : (tensor<20xf32>) -> tensor<9xf32>
  %1 = stablehlo.slice %0 [1:7:3] : (tensor<9xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// Adding +0 would turn -0 into +0, so only adding -0 does nothing.
// CHECK-LABEL: func.func @identities
// CHECK-NEXT: %[[ZERO:.*]] = "mhlo.constant"() {value = dense<0.000000e+00> : tensor<4xf32>}
// CHECK-NEXT: %[[SUM:.*]] = "mhlo.add"(%arg0, %[[ZERO]])
// CHECK-NEXT: return %[[SUM]]
func.func @identities(%x: tensor<4xf32>) -> tensor<4xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %ones = stablehlo.broadcast_in_dim %one, dims = [] : (tensor<f32>) -> tensor<4xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<4xf32>
  %minus_zero = stablehlo.constant dense<-0.0> : tensor<4xf32>
  %0 = stablehlo.multiply %ones, %x : tensor<4xf32>
  %1 = stablehlo.add %0, %minus_zero : tensor<4xf32>
  %2 = stablehlo.add %1, %zero : tensor<4xf32>
  return %2 : tensor<4xf32>
}

// CHECK-LABEL: func.func @empty
// CHECK-NEXT: "mhlo.broadcast_in_dim"(%arg1)
func.func @empty(%x: tensor<0x3xf32>, %z: tensor<f32>) -> tensor<3xf32> {
  %0 = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [0] : (tensor<0x3xf32>, tensor<f32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
