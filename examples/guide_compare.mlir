// Where a is greater than b.
// The attributes trail, as in the CANN guide to element-wise ops; `hfusion opt` prints the vendor's form.
func.func @guide_compare(%a: tensor<128x256xf32>, %b: tensor<128x256xf32>) -> tensor<128x256xi1> {
  %init = tensor.empty() : tensor<128x256xi1>
  %y = hfusion.compare
      ins(%a, %b : tensor<128x256xf32>, tensor<128x256xf32>) outs(%init : tensor<128x256xi1>)
      compare_fn = <vgt>
  return %y : tensor<128x256xi1>
}
