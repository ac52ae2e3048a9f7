// The three forms of Ascend C's Power: two tensors, a scalar exponent and a scalar base.
func.func @power(%base: tensor<8xf32>, %exponent: tensor<8xf32>)
    -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {
  %two = arith.constant 2.0 : f32
  %four = arith.constant 4.0 : f32
  %init = tensor.empty() : tensor<8xf32>
  %both = hfusion.elemwise_binary {fun = #hfusion.binary_fn<powf>}
      ins(%base, %exponent : tensor<8xf32>, tensor<8xf32>) outs(%init : tensor<8xf32>) -> tensor<8xf32>
  %fourth = hfusion.elemwise_binary {fun = #hfusion.binary_fn<powf>}
      ins(%base, %four : tensor<8xf32>, f32) outs(%init : tensor<8xf32>) -> tensor<8xf32>
  %doubling = hfusion.elemwise_binary {fun = #hfusion.binary_fn<powf>}
      ins(%two, %exponent : f32, tensor<8xf32>) outs(%init : tensor<8xf32>) -> tensor<8xf32>
  return %both, %fourth, %doubling : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}
