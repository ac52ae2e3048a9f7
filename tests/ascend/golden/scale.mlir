func.func @scale(%x: tensor<?xf32>, %factor: f32) -> tensor<?xf16> {
  %scaled = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>} ins(%x, %factor : tensor<?xf32>, f32) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  %narrow = arith.truncf %scaled : tensor<?xf32> to tensor<?xf16>
  return %narrow : tensor<?xf16>
}
