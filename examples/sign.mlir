// Ascend C's Sign: -1, 0 or 1, with NaN giving 0.
// `sign` is our extension; hfusion-expand-extensions rewrites it for the vendor's tools.
func.func @sign(%x: tensor<8xf32>) -> tensor<8xf32> {
  %init = tensor.empty() : tensor<8xf32>
  %y = hfusion.elemwise_unary {fun = #hfusion.unary_fn<sign>}
      ins(%x : tensor<8xf32>) outs(%init : tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
