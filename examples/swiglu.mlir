// SwiGLU: gate / (1 + exp(-gate)) * up. f16 in and out, computed in f32.
func.func @swiglu(%gate: tensor<1024x4096xf16>, %up: tensor<1024x4096xf16>)
    -> tensor<1024x4096xf16> {
  %one = arith.constant 1.0 : f32
  %f32 = tensor.empty() : tensor<1024x4096xf32>
  %f16 = tensor.empty() : tensor<1024x4096xf16>
  %g = hfusion.cast {round_mode = #hfusion.round_mode<rint>}
      ins(%gate : tensor<1024x4096xf16>) outs(%f32 : tensor<1024x4096xf32>) -> tensor<1024x4096xf32>
  %u = hfusion.cast {round_mode = #hfusion.round_mode<rint>}
      ins(%up : tensor<1024x4096xf16>) outs(%f32 : tensor<1024x4096xf32>) -> tensor<1024x4096xf32>
  %negated = linalg.elemwise_unary {fun = #linalg.unary_fn<negf>}
      ins(%g : tensor<1024x4096xf32>) outs(%f32 : tensor<1024x4096xf32>) -> tensor<1024x4096xf32>
  %e = linalg.elemwise_unary {fun = #linalg.unary_fn<exp>}
      ins(%negated : tensor<1024x4096xf32>) outs(%f32 : tensor<1024x4096xf32>) -> tensor<1024x4096xf32>
  %denominator = linalg.elemwise_binary {fun = #linalg.binary_fn<add>}
      ins(%e, %one : tensor<1024x4096xf32>, f32) outs(%f32 : tensor<1024x4096xf32>) -> tensor<1024x4096xf32>
  %silu = linalg.elemwise_binary {fun = #linalg.binary_fn<div>}
      ins(%g, %denominator : tensor<1024x4096xf32>, tensor<1024x4096xf32>) outs(%f32 : tensor<1024x4096xf32>) -> tensor<1024x4096xf32>
  %product = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%silu, %u : tensor<1024x4096xf32>, tensor<1024x4096xf32>) outs(%f32 : tensor<1024x4096xf32>) -> tensor<1024x4096xf32>
  %y = hfusion.cast {round_mode = #hfusion.round_mode<rint>}
      ins(%product : tensor<1024x4096xf32>) outs(%f16 : tensor<1024x4096xf16>) -> tensor<1024x4096xf16>
  return %y : tensor<1024x4096xf16>
}
