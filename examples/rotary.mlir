// Rotary embedding of [tokens, heads, 128]: the two halves of each head turn as a pair.
func.func @rotary(%x: tensor<?x8x128xf32>, %cos: tensor<?x64xf32>, %sin: tensor<?x64xf32>)
    -> tensor<?x8x128xf32> {
  %c0 = arith.constant 0 : index
  %tokens = tensor.dim %x, %c0 : tensor<?x8x128xf32>
  %half = tensor.empty(%tokens) : tensor<?x8x64xf32>
  %low = tensor.extract_slice %x[0, 0, 0] [%tokens, 8, 64] [1, 1, 1]
      : tensor<?x8x128xf32> to tensor<?x8x64xf32>
  %high = tensor.extract_slice %x[0, 0, 64] [%tokens, 8, 64] [1, 1, 1]
      : tensor<?x8x128xf32> to tensor<?x8x64xf32>
  %c = linalg.broadcast
      ins(%cos : tensor<?x64xf32>) outs(%half : tensor<?x8x64xf32>) dimensions = [1]
  %s = linalg.broadcast
      ins(%sin : tensor<?x64xf32>) outs(%half : tensor<?x8x64xf32>) dimensions = [1]
  %low_c = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%low, %c : tensor<?x8x64xf32>, tensor<?x8x64xf32>) outs(%half : tensor<?x8x64xf32>) -> tensor<?x8x64xf32>
  %high_s = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%high, %s : tensor<?x8x64xf32>, tensor<?x8x64xf32>) outs(%half : tensor<?x8x64xf32>) -> tensor<?x8x64xf32>
  %first = linalg.elemwise_binary {fun = #linalg.binary_fn<sub>}
      ins(%low_c, %high_s : tensor<?x8x64xf32>, tensor<?x8x64xf32>) outs(%half : tensor<?x8x64xf32>) -> tensor<?x8x64xf32>
  %high_c = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%high, %c : tensor<?x8x64xf32>, tensor<?x8x64xf32>) outs(%half : tensor<?x8x64xf32>) -> tensor<?x8x64xf32>
  %low_s = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%low, %s : tensor<?x8x64xf32>, tensor<?x8x64xf32>) outs(%half : tensor<?x8x64xf32>) -> tensor<?x8x64xf32>
  %second = linalg.elemwise_binary {fun = #linalg.binary_fn<add>}
      ins(%high_c, %low_s : tensor<?x8x64xf32>, tensor<?x8x64xf32>) outs(%half : tensor<?x8x64xf32>) -> tensor<?x8x64xf32>
  %y = tensor.concat dim(2) %first, %second
      : (tensor<?x8x64xf32>, tensor<?x8x64xf32>) -> tensor<?x8x128xf32>
  return %y : tensor<?x8x128xf32>
}
