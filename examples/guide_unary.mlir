// The square root of f16 values, computed in f32.
// The attributes trail, as in the CANN guide to element-wise ops; `hfusion opt` prints the vendor's form.
func.func @guide_unary(%x: tensor<128x256xf16>) -> tensor<128x256xf32> {
  %init = tensor.empty() : tensor<128x256xf32>
  %y = hfusion.elemwise_unary
      ins(%x : tensor<128x256xf16>) outs(%init : tensor<128x256xf32>)
      unary_fn = <sqrt> cast = <cast_signed>
  return %y : tensor<128x256xf32>
}
