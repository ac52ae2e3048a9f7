// relu(x + bias), for any number of rows.
func.func @bias_relu(%x: tensor<?x1024xf16>, %bias: tensor<1024xf16>) -> tensor<?x1024xf16> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x1024xf16>
  %init = tensor.empty(%rows) : tensor<?x1024xf16>
  %biases = linalg.broadcast
      ins(%bias : tensor<1024xf16>) outs(%init : tensor<?x1024xf16>) dimensions = [0]
  %sum = linalg.elemwise_binary {fun = #linalg.binary_fn<add>}
      ins(%x, %biases : tensor<?x1024xf16>, tensor<?x1024xf16>) outs(%init : tensor<?x1024xf16>) -> tensor<?x1024xf16>
  %y = hfusion.elemwise_unary {fun = #hfusion.unary_fn<relu>}
      ins(%sum : tensor<?x1024xf16>) outs(%init : tensor<?x1024xf16>) -> tensor<?x1024xf16>
  return %y : tensor<?x1024xf16>
}
