// GELU: 0.5 x (1 + erf(x / sqrt 2)), for a vector of any length.
func.func @gelu(%x: tensor<?xf32>) -> tensor<?xf32> {
  %half = arith.constant 0.5 : f32
  %one = arith.constant 1.0 : f32
  %inverse_root2 = arith.constant 0.70710678 : f32
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %init = tensor.empty(%n) : tensor<?xf32>
  %scaled = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%x, %inverse_root2 : tensor<?xf32>, f32) outs(%init : tensor<?xf32>) -> tensor<?xf32>
  %erf = hfusion.elemwise_unary {fun = #hfusion.unary_fn<erf>}
      ins(%scaled : tensor<?xf32>) outs(%init : tensor<?xf32>) -> tensor<?xf32>
  %twice_cdf = linalg.elemwise_binary {fun = #linalg.binary_fn<add>}
      ins(%erf, %one : tensor<?xf32>, f32) outs(%init : tensor<?xf32>) -> tensor<?xf32>
  %half_x = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%x, %half : tensor<?xf32>, f32) outs(%init : tensor<?xf32>) -> tensor<?xf32>
  %y = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%half_x, %twice_cdf : tensor<?xf32>, tensor<?xf32>) outs(%init : tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
