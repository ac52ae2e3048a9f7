// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-legalize,vec-legalize | filecheck %s

// bf16 goes through f32, and a constant on the left becomes the call's scalar.
// CHECK-LABEL: vec.kernel @widened_0
// CHECK:      %[[TWO:.*]] = vec.constant "2.0"() : !vec.tile<f32, scalar>
// CHECK:      %[[WIDE:.*]] = vec.cast rint({{.*}} : !vec.tile<f32, full>
// CHECK-NEXT: vec.map mul(%[[WIDE]], %[[TWO]])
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

// Elements that lie close are loaded with those between them.
// CHECK-LABEL: vec.kernel @strided_0
// CHECK:      vec.load({{.*}} : !vec.tile<f32, full, interleaved>
// CHECK-NEXT: vec.copy({{.*}} : !vec.tile<f32, full>
func.func @strided(%x: tensor<64xf32>) -> tensor<32xf32> {
  %y = tensor.extract_slice %x[0] [32] [2] : tensor<64xf32> to tensor<32xf32>
  return %y : tensor<32xf32>
}

// A bias is loaded once for a run of tiles, and a zero stride repeats it.
// CHECK-LABEL: vec.kernel @biased_0
// CHECK:      vec.load(%bias) {{.*}}shared
// CHECK:      vec.load({{.*}} : !vec.tile<f32, full>
// CHECK-NEXT: vec.map add({{.*}}add f32 strided
func.func @biased(%x: tensor<8x64xf32>, %bias: tensor<64xf32>) -> tensor<8x64xf32> {
  %b = linalg.broadcast ins(%bias : tensor<64xf32>) outs(%x : tensor<8x64xf32>) dimensions = [0]
  %y = arith.addf %x, %b : tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}
