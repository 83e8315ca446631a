// RUN: hlokit-opt %s --split-input-file | FileCheck %s
// RUN: hlokit-opt %s --split-input-file | hlokit-opt --split-input-file | FileCheck %s
// RUN: hlokit-opt %s --split-input-file --mlir-print-debuginfo | FileCheck %s --check-prefix=LOC

// CHECK-LABEL: func.func @stablehlo
// CHECK: "mhlo.transpose"(%arg0) {permutation = dense<[1, 0]> : tensor<2xi64>}
// CHECK: "mhlo.compare"({{.*}}) {compare_type = "FLOAT", comparison_direction = "GT"}
// LOC: import.mlir":10:8)
func.func @stablehlo(%x: tensor<2x3xf32>) -> tensor<3x2xi1> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = stablehlo.compare GT, %0, %0, FLOAT : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xi1> loc("model.py":7:3)
  // LOC: loc("model.py":7:3)
  return %1 : tensor<3x2xi1>
}

// -----

// CHECK-LABEL: func.func @chlo
// CHECK-NOT: chlo.
// CHECK: "mhlo.multiply"(%arg0, %arg0)
func.func @chlo(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = chlo.square %x : tensor<4xf32> -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @todays_mhlo
// CHECK: "mhlo.copy"
// CHECK: "mhlo.broadcast_in_dim"({{.*}}) {broadcast_dimensions = dense<1> : tensor<1xi64>}
// CHECK-NOT: mhlo.erf
// CHECK: comparison_direction = "LT"
func.func @todays_mhlo(%x: tensor<4xf32>) -> tensor<2x4xi1> {
  %0 = mhlo.copy %x : tensor<4xf32>
  %1 = "mhlo.broadcast"(%0) <{broadcast_sizes = dense<2> : tensor<1xi64>}> : (tensor<4xf32>) -> tensor<2x4xf32>
  %2 = mhlo.erf %1 : tensor<2x4xf32>
  %3 = mhlo.compare LT, %1, %2 : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xi1>
  return %3 : tensor<2x4xi1>
}

// -----

// Generic form with an enumerator of today's MHLO.
// CHECK-LABEL: func.func @generic
// CHECK: {comparison_direction = "EQ"}
func.func @generic(%x: tensor<f32>) -> tensor<i1> {
  %0 = "mhlo.compare"(%x, %x) <{comparison_direction = #mhlo<comparison_direction EQ>}>
      : (tensor<f32>, tensor<f32>) -> tensor<i1>
  return %0 : tensor<i1>
}

// -----

// CHECK-LABEL: func.func @properties_become_attributes
// CHECK: "mhlo.reverse"(%arg0) {dimensions = array<i64: 0>}
func.func @properties_become_attributes(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "mhlo.reverse"(%x) <{dimensions = array<i64: 0>}> : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @wider_combiner
// CHECK: %[[WIDE:.*]] = "mhlo.convert"(%arg0) : (tensor<4xf16>) -> tensor<4xf32>
// CHECK: "mhlo.reduce"(%[[WIDE]],
func.func @wider_combiner(%x: tensor<4xf16>, %init: tensor<f16>) -> tensor<f32> {
  %0 = "stablehlo.reduce"(%x, %init) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %1 = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %1 : tensor<f32>
  }) {dimensions = array<i64: 0>} : (tensor<4xf16>, tensor<f16>) -> tensor<f32>
  return %0 : tensor<f32>
}
