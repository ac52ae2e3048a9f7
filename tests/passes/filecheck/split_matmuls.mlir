// RUN: hfusion-opt %s -p hfusion-split-matmuls | filecheck %s

// The casts and the accumulation leave the matmul, which then starts from an empty tensor.
// CHECK-LABEL: @accumulates
// CHECK:         %[[A:.*]] = hfusion.cast ins(%a : tensor<4x8xf16>)
// CHECK:         %[[B:.*]] = hfusion.cast ins(%b : tensor<8x2xf16>)
// CHECK:         %[[P:.*]] = linalg.matmul ins(%[[A]], %[[B]] :
// CHECK:         binary_fn<add>} ins(%c, %[[P]] :
func.func @accumulates(%a: tensor<4x8xf16>, %b: tensor<8x2xf16>, %c: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<4x8xf16>, tensor<8x2xf16>) outs(%c : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}

// BLAS reads a transpose in place.
// CHECK-LABEL: @transposed
// CHECK-NOT:     linalg.transpose
// CHECK:         linalg.matmul{{.*}} ins(%a, %b : tensor<4x8xf32>, tensor<2x8xf32>)
// CHECK-NEXT:    return
func.func @transposed(%a: tensor<4x8xf32>, %b: tensor<2x8xf32>) -> tensor<4x2xf32> {
  %e = tensor.empty() : tensor<8x2xf32>
  %t = linalg.transpose ins(%b : tensor<2x8xf32>) outs(%e : tensor<8x2xf32>) permutation = [1, 0]
  %c = tensor.empty() : tensor<4x2xf32>
  %r = linalg.matmul ins(%a, %t : tensor<4x8xf32>, tensor<8x2xf32>) outs(%c : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}
