// RUN: hlokit-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2xf32>, %y: tensor<3xf32>) {
  // expected-error @+1 {{needs operands of one type, but got <2xf32> and <3xf32>}}
  %0 = "mhlo.add"(%x, %y) : (tensor<2xf32>, tensor<3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{takes 2 input(s), but has 1}}
  %0 = "mhlo.add"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2xi32>) {
  // expected-error @+1 {{'mhlo.tanh' op is not defined for i32 elements}}
  %0 = "mhlo.tanh"(%x) : (tensor<2xi32>) -> tensor<2xi32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{gives <2xf32>, but is declared to give <2xf64>}}
  %0 = "mhlo.abs"(%x) : (tensor<2xf32>) -> tensor<2xf64>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{needs a result}}
  "mhlo.abs"(%x) : (tensor<2xf32>) -> ()
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{uses a value before it is defined}}
  %0 = "mhlo.fusion"() ({ %1 = "mhlo.abs"(%1) : (tensor<f32>) -> tensor<f32> "mhlo.return"(%1) : (tensor<f32>) -> () }) : () -> tensor<f32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{requires attribute 'comparison_direction': one of "EQ"}}
  %0 = "mhlo.compare"(%x, %x) {comparison_direction = "SAME"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs 'permutation' to be distinct dimensions below 2, but got [1, 1]}}
  %0 = "mhlo.transpose"(%x) {permutation = dense<1> : tensor<2xi64>} : (tensor<2x3xf32>) -> tensor<3x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot make 5 elements from 6}}
  %0 = "mhlo.reshape"(%x) : (tensor<2x3xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @+1 {{cannot broadcast a dimension of size 3 to 2}}
  %0 = "mhlo.broadcast_in_dim"(%x) {broadcast_dimensions = array<i64: 0>} : (tensor<3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @+1 {{cannot take 1:4:1 of a dimension of size 3}}
  %0 = "mhlo.slice"(%x) {start_indices = array<i64: 1>, limit_indices = array<i64: 4>, strides = array<i64: 1>} : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %y: tensor<2x4xf32>) {
  // expected-error @+1 {{cannot join <2x3xf32> and <2x4xf32> along 0}}
  %0 = "mhlo.concatenate"(%x, %y) {dimension = 0} : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>, %z: tensor<f32>) {
  // expected-error @+1 {{needs a body that takes (tensor<f32>, tensor<f32>)}}
  %0 = "mhlo.reduce"(%x, %z) ({ ^bb0(%a: tensor<f32>): "mhlo.return"(%a) : (tensor<f32>) -> () }) {dimensions = array<i64: 0>} : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>, %z: tensor<f32>) {
  // expected-error @+1 {{needs a terminator}}
  %0 = "mhlo.reduce"(%x, %z) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): %c = "mhlo.abs"(%a) : (tensor<f32>) -> tensor<f32> }) {dimensions = array<i64: 0>} : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @main(%x: tuple<tensor<f32>>) {
  // expected-error @+1 {{has no element 1 to take}}
  %0 = "mhlo.get_tuple_element"(%x) {index = 1} : (tuple<tensor<f32>>) -> tensor<f32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{calls @missing, which is not defined}}
  "mhlo.call"() {callee = @missing} : () -> ()
  return
}

// -----

func.func @main(%x: memref<2xf32>, %y: memref<3xf32>) {
  // expected-error @+1 {{'lmhlo.abs' op gives <2xf32>, but is declared to give <3xf32>}}
  "lmhlo.abs"(%x, %y) : (memref<2xf32>, memref<3xf32>) -> ()
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{works on memrefs, but got 'tensor<2xf32>'}}
  "lmhlo.abs"(%x, %x) : (tensor<2xf32>, tensor<2xf32>) -> ()
  return
}

// -----

func.func @main(%x: memref<2xf32>) {
  // expected-error @+1 {{belongs directly in an 'lmhlo.fusion'}}
  %0 = "lmhlo.tensor_load"(%x) : (memref<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @main(%x: memref<2x3xf32>) {
  // expected-error @+1 {{has 'minor_to_major' [0, 1], but its buffer's layout is [1, 0]}}
  "lmhlo.fusion"() ({ %0 = "lmhlo.tensor_load"(%x) {minor_to_major = dense<[0, 1]> : tensor<2xindex>} : (memref<2x3xf32>) -> tensor<2x3xf32> "lmhlo.terminator"() : () -> () }) : () -> ()
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{unsupported op 'mhlo.frobnicate'}}
  %0 = "mhlo.frobnicate"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{unsupported op 'stablehlo.all_gather'}}
  %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0, replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{use of undeclared SSA value name}}
  %0 = stablehlo.add %x, %nothing : tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{expected ':' followed by operation type}}
  %0 = "mhlo.abs"(%x) -> tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{unsupported element type in 'tensor<2xf80>'}}
  %0 = "mhlo.convert"(%x) : (tensor<2xf32>) -> tensor<2xf80>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{unsupported dynamic shape 'tensor<?xf32>'}}
  %0 = stablehlo.convert %x : (tensor<2xf32>) -> tensor<?xf32>
  return
}

// -----

// expected-error @+1 {{only a dense permutation of the dimensions is supported}}
func.func @main(%x: memref<2x3xf32, strided<[4, 1]>>) {
  return
}

// -----

// expected-error @+1 {{'func' is no longer an op: write 'func.func'}}
func @main() {
  return
}

// -----

func.func @main(%x: tensor<5x3xf32>, %i: tensor<2xi32>) {
  // expected-error @+1 {{cannot fit a window of [1, 4] in [5, 3]}}
  %0 = "mhlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 4>, dimension_numbers = {offset_dims = array<i64: 1>, collapsed_slice_dims = array<i64: 0>, start_index_map = array<i64: 0>, index_vector_dim = 1}} : (tensor<5x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<5x3xf32>, %i: tensor<2xi32>) {
  // expected-error @+1 {{needs slices of at most one element}}
  %0 = "mhlo.gather"(%x, %i) {slice_sizes = array<i64: 2, 3>, dimension_numbers = {offset_dims = array<i64: 1>, collapsed_slice_dims = array<i64: 0>, start_index_map = array<i64: 0>, index_vector_dim = 1}} : (tensor<5x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<5x3xf32>, %i: tensor<2xi32>) {
  // expected-error @+1 {{needs 1 value(s) in 'start_index_map'}}
  %0 = "mhlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 3>, dimension_numbers = {offset_dims = array<i64: 1>, collapsed_slice_dims = array<i64: 0>, start_index_map = array<i64: 0, 1>, index_vector_dim = 1}} : (tensor<5x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<5x3xf32>, %i: tensor<2xi32>) {
  // expected-error @+1 {{requires attribute 'dimension_numbers'}}
  %0 = "mhlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 3>, dimension_numbers = {offsets = array<i64: 1>, collapsed_slice_dims = array<i64: 0>, start_index_map = array<i64: 0>, index_vector_dim = 1}} : (tensor<5x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<5x3xf32>, %i: tensor<2xi32>, %u: tensor<3x3xf32>) {
  // expected-error @+1 {{needs updates of type <2x3xf32>, but got <3x3xf32>}}
  %0 = "mhlo.scatter"(%x, %i, %u) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): "mhlo.return"(%b) : (tensor<f32>) -> () }) {scatter_dimension_numbers = {update_window_dims = array<i64: 1>, inserted_window_dims = array<i64: 0>, scatter_dims_to_operand_dims = array<i64: 0>, index_vector_dim = 1}} : (tensor<5x3xf32>, tensor<2xi32>, tensor<3x3xf32>) -> tensor<5x3xf32>
  return
}

// -----

func.func @main(%x: tensor<5xf32>, %i: tensor<f32>) {
  // expected-error @+1 {{needs start indices that are integer scalars}}
  %0 = "mhlo.dynamic_slice"(%x, %i) {slice_sizes = array<i64: 2>} : (tensor<5xf32>, tensor<f32>) -> tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<f32>) {
  // expected-error @+1 {{needs a condition that ends in an 'mhlo.return' of (tensor<i1>)}}
  %0 = "mhlo.while"(%x) ({ ^bb0(%a: tensor<f32>): "mhlo.return"(%a) : (tensor<f32>) -> () }, { ^bb0(%a: tensor<f32>): "mhlo.return"(%a) : (tensor<f32>) -> () }) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @main(%i: tensor<i32>) {
  // expected-error @+1 {{takes 1 region(s)}}
  "mhlo.case"(%i) : (tensor<i32>) -> ()
  return
}
