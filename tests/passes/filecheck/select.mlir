// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-decompose | filecheck %s --check-prefix RECIPE
// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-select,vec-legalize | filecheck %s

// The recipe leaves its constant as it is.
// RECIPE:      %[[ONE:.*]] = vec.constant "1.0"
// RECIPE:      %[[ROOT:.*]] = vec.map sqrt
// RECIPE-NEXT: vec.map div(%[[ONE]], %[[ROOT]]) {origin = "rsqrt"}

// Div takes no scalar, so the constant fills a block, once.
// CHECK:      vec.copy({{.*}}call = "Duplicate: fill block f32"{{.*}}shared
// CHECK:      vec.map sqrt({{.*}}call = "Sqrt: sqrt f32"
// CHECK-NEXT: vec.map div({{.*}}call = "Combine<Op::DIV>: div f32 strided"
func.func @f(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = math.rsqrt %x : tensor<64xf32>
  return %y : tensor<64xf32>
}
