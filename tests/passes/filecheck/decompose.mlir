// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-decompose,vec-decompose | filecheck %s

// bf16 goes through f32.
// CHECK-LABEL: vec.kernel @widened_0
// CHECK:      %[[TWO:.*]] = vec.constant "2.0"() : !vec.tile<f32, scalar>
// CHECK:      %[[WIDE:.*]] = vec.cast rint({{.*}} : !vec.tile<f32, full>
// CHECK-NEXT: vec.map mul(%[[TWO]], %[[WIDE]])
// CHECK-NEXT: vec.cast rint({{.*}} : !vec.tile<bf16, full>
func.func @widened(%x: tensor<64xbf16>) -> tensor<64xbf16> {
  %two = arith.constant dense<2.0> : tensor<64xbf16>
  %y = arith.mulf %two, %x : tensor<64xbf16>
  return %y : tensor<64xbf16>
}

// The chip's NE is false for NaN. The result is a mask in UB, and bytes in memory.
// CHECK-LABEL: vec.kernel @unequal_0
// CHECK:     vec.map veq({{.*}} : !vec.tile<i1, full, mask>
// CHECK-NOT: vec.map vne
// CHECK:     vec.map select({{.*}} : !vec.tile<f16, full>
// CHECK:     vec.reinterpret({{.*}} : !vec.tile<i1, full>
func.func @unequal(%x: tensor<64xf32>, %y: tensor<64xf32>) -> tensor<64xi1> {
  %z = arith.cmpf une, %x, %y : tensor<64xf32>
  return %z : tensor<64xi1>
}
