// RUN: hfusion-opt %s -p hfusion-rematerialize | filecheck %s

// The splat moves into the branch. The exponential is not worth computing again.
// CHECK-LABEL: @branch
// CHECK-NEXT: math.exp
// CHECK-NEXT: scf.if
// CHECK-NEXT: tensor.empty
// CHECK-NEXT: linalg.fill
// CHECK-NEXT: arith.addf
func.func @branch(%x: tensor<4xf32>, %s: f32, %c: i1) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  %splat = linalg.fill ins(%s : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %exp = math.exp %x : tensor<4xf32>
  %0 = scf.if %c -> tensor<4xf32> {
    %sum = arith.addf %exp, %splat : tensor<4xf32>
    scf.yield %sum : tensor<4xf32>
  } else {
    scf.yield %x : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}
