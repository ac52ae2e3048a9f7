// LayerNorm. It also returns each row's mean and inverse deviation, as training needs.
func.func @layernorm(%x: tensor<?x4096xf32>, %gamma: tensor<4096xf32>, %beta: tensor<4096xf32>)
    -> (tensor<?x4096xf32>, tensor<?xf32>, tensor<?xf32>) {
  %zero = arith.constant 0.0 : f32
  %width = arith.constant 4096.0 : f32
  %epsilon = arith.constant 1.0e-05 : f32
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x4096xf32>
  %full = tensor.empty(%rows) : tensor<?x4096xf32>
  %row = tensor.empty(%rows) : tensor<?xf32>
  %zeros = linalg.fill
      ins(%zero : f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %sum = linalg.reduce { arith.addf }
      ins(%x : tensor<?x4096xf32>) outs(%zeros : tensor<?xf32>) dimensions = [1]
  %mean = linalg.elemwise_binary {fun = #linalg.binary_fn<div>}
      ins(%sum, %width : tensor<?xf32>, f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %means = linalg.broadcast
      ins(%mean : tensor<?xf32>) outs(%full : tensor<?x4096xf32>) dimensions = [1]
  %centred = linalg.elemwise_binary {fun = #linalg.binary_fn<sub>}
      ins(%x, %means : tensor<?x4096xf32>, tensor<?x4096xf32>) outs(%full : tensor<?x4096xf32>) -> tensor<?x4096xf32>
  %squares = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%centred, %centred : tensor<?x4096xf32>, tensor<?x4096xf32>) outs(%full : tensor<?x4096xf32>) -> tensor<?x4096xf32>
  %spread = linalg.reduce { arith.addf }
      ins(%squares : tensor<?x4096xf32>) outs(%zeros : tensor<?xf32>) dimensions = [1]
  %variance = linalg.elemwise_binary {fun = #linalg.binary_fn<div>}
      ins(%spread, %width : tensor<?xf32>, f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %padded = linalg.elemwise_binary {fun = #linalg.binary_fn<add>}
      ins(%variance, %epsilon : tensor<?xf32>, f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %scale = hfusion.elemwise_unary {fun = #hfusion.unary_fn<rsqrt>}
      ins(%padded : tensor<?xf32>) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %scales = linalg.broadcast
      ins(%scale : tensor<?xf32>) outs(%full : tensor<?x4096xf32>) dimensions = [1]
  %normed = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%centred, %scales : tensor<?x4096xf32>, tensor<?x4096xf32>) outs(%full : tensor<?x4096xf32>) -> tensor<?x4096xf32>
  %gammas = linalg.broadcast
      ins(%gamma : tensor<4096xf32>) outs(%full : tensor<?x4096xf32>) dimensions = [0]
  %scaled = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%normed, %gammas : tensor<?x4096xf32>, tensor<?x4096xf32>) outs(%full : tensor<?x4096xf32>) -> tensor<?x4096xf32>
  %betas = linalg.broadcast
      ins(%beta : tensor<4096xf32>) outs(%full : tensor<?x4096xf32>) dimensions = [0]
  %y = linalg.elemwise_binary {fun = #linalg.binary_fn<add>}
      ins(%scaled, %betas : tensor<?x4096xf32>, tensor<?x4096xf32>) outs(%full : tensor<?x4096xf32>) -> tensor<?x4096xf32>
  return %y, %mean, %scale : tensor<?x4096xf32>, tensor<?xf32>, tensor<?xf32>
}
