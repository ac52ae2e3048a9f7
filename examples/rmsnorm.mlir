// RMSNorm: x / sqrt(mean(x^2) + epsilon) * weight.
func.func @rmsnorm(%x: tensor<?x4096xf32>, %weight: tensor<4096xf32>) -> tensor<?x4096xf32> {
  %zero = arith.constant 0.0 : f32
  %width = arith.constant 4096.0 : f32
  %epsilon = arith.constant 1.0e-05 : f32
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x4096xf32>
  %full = tensor.empty(%rows) : tensor<?x4096xf32>
  %row = tensor.empty(%rows) : tensor<?xf32>
  %zeros = linalg.fill
      ins(%zero : f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %squares = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%x, %x : tensor<?x4096xf32>, tensor<?x4096xf32>) outs(%full : tensor<?x4096xf32>) -> tensor<?x4096xf32>
  %sum = linalg.reduce { arith.addf }
      ins(%squares : tensor<?x4096xf32>) outs(%zeros : tensor<?xf32>) dimensions = [1]
  %mean = linalg.elemwise_binary {fun = #linalg.binary_fn<div>}
      ins(%sum, %width : tensor<?xf32>, f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %padded = linalg.elemwise_binary {fun = #linalg.binary_fn<add>}
      ins(%mean, %epsilon : tensor<?xf32>, f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %scale = hfusion.elemwise_unary {fun = #hfusion.unary_fn<rsqrt>}
      ins(%padded : tensor<?xf32>) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %scales = linalg.broadcast
      ins(%scale : tensor<?xf32>) outs(%full : tensor<?x4096xf32>) dimensions = [1]
  %normed = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%x, %scales : tensor<?x4096xf32>, tensor<?x4096xf32>) outs(%full : tensor<?x4096xf32>) -> tensor<?x4096xf32>
  %weights = linalg.broadcast
      ins(%weight : tensor<4096xf32>) outs(%full : tensor<?x4096xf32>) dimensions = [0]
  %y = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%normed, %weights : tensor<?x4096xf32>, tensor<?x4096xf32>) outs(%full : tensor<?x4096xf32>) -> tensor<?x4096xf32>
  return %y : tensor<?x4096xf32>
}
