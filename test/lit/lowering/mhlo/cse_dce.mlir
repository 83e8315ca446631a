// RUN: hlokit-opt %s -hlo-cse | FileCheck %s --check-prefix=CSE
// RUN: hlokit-opt %s -hlo-dce | FileCheck %s --check-prefix=DCE

// CSE-LABEL: func.func @operands
// CSE-NEXT: %[[SUM:.*]] = "mhlo.add"
// CSE-NEXT: "mhlo.subtract"(%arg0, %arg1)
// CSE-NEXT: "mhlo.subtract"(%arg1, %arg0)
// CSE-NEXT: return %[[SUM]], %[[SUM]]
// DCE-LABEL: func.func @operands
// DCE-NOT: subtract
func.func @operands(%x: tensor<f32>, %y: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %0 = stablehlo.add %x, %y : tensor<f32>
  %1 = stablehlo.add %y, %x : tensor<f32>
  %2 = stablehlo.subtract %x, %y : tensor<f32>
  %3 = stablehlo.subtract %y, %x : tensor<f32>
  return %0, %1 : tensor<f32>, tensor<f32>
}

// CSE-LABEL: func.func @regions
// CSE: %[[SUM:.*]] = "mhlo.reduce"
// CSE: %[[MAX:.*]] = "mhlo.reduce"
// CSE: return %[[SUM]], %[[MAX]], %[[SUM]]
// DCE-LABEL: func.func @regions
func.func @regions(%x: tensor<4xf32>, %z: tensor<f32>) -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %0 = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  %1 = stablehlo.reduce(%x init: %z) applies stablehlo.maximum across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  %2 = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  return %0, %1, %2 : tensor<f32>, tensor<f32>, tensor<f32>
}

// Ops that write to buffers are neither merged nor dropped.
// CSE-LABEL: func.func @buffers
// CSE-COUNT-2: lmhlo.negate
// DCE-LABEL: func.func @buffers
// DCE-COUNT-2: lmhlo.negate
func.func @buffers(%x: memref<f32>) {
  "lmhlo.negate"(%x, %x) : (memref<f32>, memref<f32>) -> ()
  "lmhlo.negate"(%x, %x) : (memref<f32>, memref<f32>) -> ()
  return
}
