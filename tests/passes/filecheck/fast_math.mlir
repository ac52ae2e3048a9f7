// RUN: hfusion-opt %s -p hfusion-to-vec,vec-fast-math | filecheck %s

module attributes {hfusion.fast_math} {
  // CHECK-LABEL: vec.kernel @relaxed_0(
  // CHECK-SAME:    fast_math
  // CHECK-NOT:     vec.map div
  // CHECK:         vec.map mul({{.*}}) {contract}
  // CHECK:         vec.map add({{.*}}) {contract}
  func.func @relaxed(%x: tensor<64xf32>, %y: tensor<64xf32>) -> tensor<64xf32> {
    %three = arith.constant dense<3.0> : tensor<64xf32>
    %third = arith.divf %x, %three : tensor<64xf32>
    %sum = arith.addf %third, %y : tensor<64xf32>
    return %sum : tensor<64xf32>
  }

  // The difference may cancel on its way to a root, so its operands keep their rounding.
  // CHECK-LABEL: vec.kernel @cancels_0(
  // CHECK:         vec.map mul({{[^)]*}}) : !vec.tile
  func.func @cancels(%x: tensor<64xf32>, %y: tensor<64xf32>) -> tensor<64xf32> {
    %square = arith.mulf %x, %x : tensor<64xf32>
    %rest = arith.subf %square, %y : tensor<64xf32>
    %root = math.sqrt %rest : tensor<64xf32>
    return %root : tensor<64xf32>
  }

  // The reciprocal of a subnormal is infinite.
  // CHECK-LABEL: vec.kernel @subnormal_0(
  // CHECK:         vec.map div({{.*}}) : !vec.tile<f32, full>
  func.func @subnormal(%x: tensor<64xf32>) -> tensor<64xf32> {
    %tiny = arith.constant dense<1.0e-40> : tensor<64xf32>
    %y = arith.divf %x, %tiny : tensor<64xf32>
    return %y : tensor<64xf32>
  }
}
