// Hand-written lmhlo: the column sums of a column-major matrix.
//
//   hlokit-run examples/column_sums.mlir
//   hlokit-opt examples/column_sums.mlir -lhlo-wrap-in-fusion -lhlo-legalize-to-gpu -canonicalize
!matrix = memref<1000x8xf32, strided<[1, 1000]>>

func.func @main(%matrix: !matrix, %sums: memref<8xf32>) {
  %zero = memref.alloc() : memref<f32>
  "lmhlo.constant"(%zero) {value = dense<0.0> : tensor<f32>} : (memref<f32>) -> ()
  "lmhlo.reduce"(%matrix, %zero, %sums) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = "mhlo.add"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "mhlo.return"(%sum) : (tensor<f32>) -> ()
  }) {dimensions = dense<0> : tensor<1xi64>} : (!matrix, memref<f32>, memref<8xf32>) -> ()
  return
}
