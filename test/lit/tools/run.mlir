// RUN: hlokit-run %s | FileCheck %s
// CHECK: result 0: int32[2, 3]
// CHECK-NEXT: {{\[}}[0 1 2]
// CHECK: result 1: float32[4]

// RUN: hlokit-run %s --emit=thunks | FileCheck %s --check-prefix=THUNKS
// THUNKS: kernel loop_0 <1 x 32> (result 0)
// THUNKS-NEXT: copy parameter 0 to result 1 (16 B)

// RUN: hlokit-run %s --emit=ptx --arch=sm_80 | FileCheck %s --check-prefix=PTX
// PTX: .target sm_80
// PTX: .entry loop_0
func.func @main(%x: tensor<4xf32>) -> (tensor<2x3xi32>, tensor<4xf32>) {
  %0 = stablehlo.iota dim = 1 : tensor<2x3xi32>
  return %0, %x : tensor<2x3xi32>, tensor<4xf32>
}
