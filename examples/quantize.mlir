// int8 quantisation: x * scale, rounded to even and saturated.
func.func @quantize(%x: tensor<1024x4096xf32>, %scale: f32) -> tensor<1024x4096xi8> {
  %f32 = tensor.empty() : tensor<1024x4096xf32>
  %i8 = tensor.empty() : tensor<1024x4096xi8>
  %scaled = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%x, %scale : tensor<1024x4096xf32>, f32) outs(%f32 : tensor<1024x4096xf32>) -> tensor<1024x4096xf32>
  %q = hfusion.cast {enable_saturate = true, round_mode = #hfusion.round_mode<rint>}
      ins(%scaled : tensor<1024x4096xf32>) outs(%i8 : tensor<1024x4096xi8>) -> tensor<1024x4096xi8>
  return %q : tensor<1024x4096xi8>
}
