// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-fast-math,vec-contract | filecheck %s

// The addend is the sum's own, so the instruction may overwrite it.
// CHECK:      %[[C:.*]] = vec.map abs
// CHECK-NOT:  vec.map mul
// CHECK:      vec.map fma(%{{.*}}, %{{.*}}, %[[C]]) {contracted
module attributes {hfusion.fast_math} {
  func.func @f(%a: tensor<64xf32>, %b: tensor<64xf32>) -> tensor<64xf32> {
    %c = math.absf %a : tensor<64xf32>
    %p = arith.mulf %a, %b : tensor<64xf32>
    %y = arith.addf %p, %c : tensor<64xf32>
    return %y : tensor<64xf32>
  }
}
