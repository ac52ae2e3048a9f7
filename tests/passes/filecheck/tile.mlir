// RUN: hfusion-opt %s -p hfusion-to-vec,vec-tile | filecheck %s

// A row that fits keeps only the resident form.
// CHECK-LABEL: vec.kernel @short_0(
// CHECK-SAME:    tile_elements = 262144
// CHECK-NOT:     vec.sweep
// CHECK:       vec.launch @short_0(
func.func @short(%x: tensor<4x512xf32>) -> tensor<4x512xf32> {
  %row = tensor.empty() : tensor<4xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<4x512xf32>) outs(%row : tensor<4xf32>) dimensions = [1]
  %sums = linalg.broadcast ins(%sum : tensor<4xf32>) outs(%x : tensor<4x512xf32>) dimensions = [1]
  %y = arith.divf %x, %sums : tensor<4x512xf32>
  return %y : tensor<4x512xf32>
}

// One that does not keeps only the streamed form.
// CHECK-LABEL: vec.kernel @long_0(
// CHECK-NEXT:    vec.sweep
// CHECK:         vec.sweep
// CHECK:       vec.launch @long_0(
func.func @long(%x: tensor<4x10000000xf32>) -> tensor<4x10000000xf32> {
  %row = tensor.empty() : tensor<4xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<4x10000000xf32>) outs(%row : tensor<4xf32>) dimensions = [1]
  %sums = linalg.broadcast ins(%sum : tensor<4xf32>) outs(%x : tensor<4x10000000xf32>) dimensions = [1]
  %y = arith.divf %x, %sums : tensor<4x10000000xf32>
  return %y : tensor<4x10000000xf32>
}

// With a dynamic row, the launch chooses.
// CHECK:       vec.launch @either_0 or @either_0_streamed(
func.func @either(%x: tensor<4x?xf32>) -> tensor<4x?xf32> {
  %row = tensor.empty() : tensor<4xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<4x?xf32>) outs(%row : tensor<4xf32>) dimensions = [1]
  %sums = linalg.broadcast ins(%sum : tensor<4xf32>) outs(%x : tensor<4x?xf32>) dimensions = [1]
  %y = arith.divf %x, %sums : tensor<4x?xf32>
  return %y : tensor<4x?xf32>
}
