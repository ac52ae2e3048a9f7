// A sum of two f16 tensors.
// The attributes trail, as in the CANN guide to element-wise ops; `hfusion opt` prints the vendor's form.
func.func @guide_binary(%a: tensor<128x256xf16>, %b: tensor<128x256xf16>) -> tensor<128x256xf16> {
  %init = tensor.empty() : tensor<128x256xf16>
  %y = hfusion.elemwise_binary
      ins(%a, %b : tensor<128x256xf16>, tensor<128x256xf16>) outs(%init : tensor<128x256xf16>)
      binary_fn = <vadd> cast = <cast_signed>
  return %y : tensor<128x256xf16>
}
