// RUN: hlokit-opt %s -hlo-to-gpu -canonicalize --split-input-file | FileCheck %s

// A reduction that fits no tiled form is a nest of loops in the loop emitter, with one accumulator for each array.
// CHECK: gpu.func @loop_0
// CHECK-NOT: gpu.barrier
// CHECK: scf.for
// CHECK: scf.for
// CHECK: arith.addf
// CHECK: arith.maxsi
// CHECK: vector.store {{.*}} vector<2xf32>
// CHECK: vector.store {{.*}} vector<2xi32>
// CHECK-NOT: gpu.func
// CHECK: gpu.launch_func
func.func @main(%x: memref<2x2x16xf32>, %n: memref<2x2x16xi32>, %x0: memref<f32>, %n0: memref<i32>,
                %y: memref<2xf32>, %m: memref<2xi32>) {
  "lmhlo.reduce"(%x, %n, %x0, %n0, %y, %m) ({
  ^bb0(%a: tensor<f32>, %i: tensor<i32>, %b: tensor<f32>, %j: tensor<i32>):
    %0 = mhlo.add %a, %b : tensor<f32>
    %1 = mhlo.maximum %i, %j : tensor<i32>
    "mhlo.return"(%0, %1) : (tensor<f32>, tensor<i32>) -> ()
  }) {dimensions = dense<[0, 2]> : tensor<2xi64>}
      : (memref<2x2x16xf32>, memref<2x2x16xi32>, memref<f32>, memref<i32>, memref<2xf32>, memref<2xi32>) -> ()
  return
}

// -----

// The output's type says how many elements a thread makes: 16 bytes of them.
// CHECK: gpu.func @loop_0
// CHECK: scf.for
// CHECK: vector.load {{.*}} vector<8xf16>
// CHECK: arith.addf {{.*}} vector<8xf32>
// CHECK: vector.store {{.*}} vector<8xf16>
func.func @main(%x: tensor<4096x24x512xf16>, %z: tensor<f16>) -> tensor<4096x512xf16> {
  %0 = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [1]
      : (tensor<4096x24x512xf16>, tensor<f16>) -> tensor<4096x512xf16>
  return %0 : tensor<4096x512xf16>
}
