// RUN: hlokit-opt %s -hlo-to-gpu --split-input-file | FileCheck %s

// A copy that changes the layout is a transpose. Its tiles fit, so it has no guards.
// CHECK: gpu.func @transpose_0
// CHECK-NOT: scf.if
// CHECK: vector.store {{.*}} #gpu.address_space<workgroup>>, vector<4xf32>
// CHECK: gpu.barrier
// CHECK-NOT: scf.if
// CHECK: vector.store {{.*}} memref<65536xf32>, vector<4xf32>
// CHECK-NOT: scf.if
// CHECK: gpu.return
!column_major = memref<256x256xf32, strided<[1, 256]>>
func.func @main(%x: memref<256x256xf32>, %y: !column_major) {
  "lmhlo.copy"(%x, %y) : (memref<256x256xf32>, !column_major) -> ()
  return
}

// -----

// A whole array is split among blocks, and a second kernel finishes it. There are no atomics to vary the result.
// CHECK: gpu.func @row_0
// CHECK: gpu.shuffle
// CHECK: gpu.func @row_1
// CHECK-NOT: atomic
// CHECK: scf.execute_region
// CHECK: gpu.launch_func @kernels::@row_0
// CHECK: gpu.launch_func @kernels::@row_1
func.func @main(%x: tensor<4000000xf32>, %z: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [0]
      : (tensor<4000000xf32>, tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// The last dimension of a column-major buffer is not contiguous, so this reduces columns.
// CHECK: gpu.func @column_0
!column_major = memref<512x512xf32, strided<[1, 512]>>
func.func @main(%x: !column_major, %z: memref<f32>, %y: memref<512xf32>) {
  "lmhlo.reduce"(%x, %z, %y) ({
  ^bb0(%a: memref<f32>, %b: memref<f32>, %out: memref<f32>):
    "lmhlo.add"(%a, %b, %out) : (memref<f32>, memref<f32>, memref<f32>) -> ()
    "lmhlo.terminator"() : () -> ()
  }) {dimensions = dense<1> : tensor<1xi64>} : (!column_major, memref<f32>, memref<512xf32>) -> ()
  return
}
