// RUN: hlokit-opt %s -hlo-to-gpu -gpu-to-nvvm | FileCheck %s --check-prefix=NVVM
// RUN: hlokit-opt %s -set-target=arch=sm_80 -hlo-to-gpu -gpu-to-ptx | FileCheck %s --check-prefix=PTX

// NVVM: llvm.func @loop_0
// NVVM: nvvm.read.ptx.sreg.tid.x
// NVVM: llvm.call @__nv_expf
// NVVM: llvm.inline_asm "div.full.f32 $0, $1, $2;"
// NVVM: gpu.launch_func

// PTX: gpu.binary @kernels
// PTX-SAME: .target sm_80
// PTX-SAME: ld.global.nc.v4
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %0 = stablehlo.exponential %x : tensor<1024xf32>
  %1 = stablehlo.divide %0, %x : tensor<1024xf32>
  return %1 : tensor<1024xf32>
}
