// f32 rounded down to i8.
// The attributes trail, as in the CANN guide to element-wise ops; `hfusion opt` prints the vendor's form.
func.func @guide_cast(%x: tensor<128x256xf32>) -> tensor<128x256xi8> {
  %init = tensor.empty() : tensor<128x256xi8>
  %y = hfusion.cast
      ins(%x : tensor<128x256xf32>) outs(%init : tensor<128x256xi8>)
      round_mode = <FLOOR> cast = <cast_signed>
  return %y : tensor<128x256xi8>
}
