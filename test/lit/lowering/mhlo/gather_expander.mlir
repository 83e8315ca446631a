// RUN: hlokit-opt %s -gather-expander=mode=all | FileCheck %s --check-prefix=ALL
// RUN: hlokit-opt %s -gather-expander=mode=simple | FileCheck %s --check-prefix=SIMPLE
// RUN: not hlokit-opt %s -gather-expander=mode=some 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: 'some' is not a valid value for option 'mode'

#rows = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>

// ALL-LABEL: func.func @several_rows
// ALL-NOT: mhlo.gather
// ALL: "mhlo.while"
// ALL: "mhlo.dynamic_slice"(%arg0, {{.*}} -> tensor<1x3xf32>
// ALL: "mhlo.dynamic_update_slice"
// ALL-NOT: mhlo.gather
// SIMPLE-LABEL: func.func @several_rows
// SIMPLE-NEXT: "mhlo.gather"
func.func @several_rows(%x: tensor<5x3xf32>, %ids: tensor<2xi32>) -> tensor<2x3xf32> {
  %0 = "stablehlo.gather"(%x, %ids) {dimension_numbers = #rows, slice_sizes = array<i64: 1, 3>}
      : (tensor<5x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// ALL-LABEL: func.func @one_index_vector
// ALL: "mhlo.while"
// SIMPLE-LABEL: func.func @one_index_vector
// SIMPLE-NOT: {{mhlo.while|mhlo.gather}}
// SIMPLE: "mhlo.dynamic_slice"(%arg0, {{.*}} -> tensor<1x3xf32>
// SIMPLE-NOT: {{mhlo.while|mhlo.gather}}
func.func @one_index_vector(%x: tensor<5x3xf32>, %ids: tensor<1xi32>) -> tensor<1x3xf32> {
  %0 = "stablehlo.gather"(%x, %ids) {dimension_numbers = #rows, slice_sizes = array<i64: 1, 3>}
      : (tensor<5x3xf32>, tensor<1xi32>) -> tensor<1x3xf32>
  return %0 : tensor<1x3xf32>
}

// ALL-LABEL: func.func @whole_operand
// ALL: "mhlo.while"
// SIMPLE-LABEL: func.func @whole_operand
// SIMPLE-NEXT: "mhlo.reshape"(%arg0)
// SIMPLE-NEXT: "mhlo.broadcast_in_dim"
// SIMPLE-NEXT: return
func.func @whole_operand(%x: tensor<1x3xf32>, %ids: tensor<2xi32>) -> tensor<2x3xf32> {
  %0 = "stablehlo.gather"(%x, %ids) {dimension_numbers = #rows, slice_sizes = array<i64: 1, 3>}
      : (tensor<1x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}
