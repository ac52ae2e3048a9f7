// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-form-stages | filecheck %s

// A bias is loaded once for a run of tiles, and copied out of its queue to outlive that stage.
// CHECK:      %[[LOADED:.*]] = vec.load(%bias) {{.*}}shared
// CHECK-NEXT: %[[BIAS:.*]] = vec.copy(%[[LOADED]]) {shared}
// CHECK-NEXT: %[[X:.*]] = vec.load(%x) at 0 strides [64, 1] : !vec.tile<f32, full>
// CHECK-NEXT: vec.map add(%[[X]], %[[BIAS]])
func.func @biased(%x: tensor<8x64xf32>, %bias: tensor<64xf32>) -> tensor<8x64xf32> {
  %b = linalg.broadcast ins(%bias : tensor<64xf32>) outs(%x : tensor<8x64xf32>) dimensions = [0]
  %y = arith.addf %x, %b : tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}
