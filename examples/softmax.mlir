// Softmax of each row, for a matrix of any size.
func.func @softmax(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %zero = arith.constant 0.0 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
  %c1 = arith.constant 1 : index
  %columns = tensor.dim %x, %c1 : tensor<?x?xf32>
  %full = tensor.empty(%rows, %columns) : tensor<?x?xf32>
  %row = tensor.empty(%rows) : tensor<?xf32>

  // Subtracting the maximum keeps exp from overflowing.
  %lowest = linalg.fill
      ins(%minus_inf : f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %max = linalg.reduce { arith.maximumf }
      ins(%x : tensor<?x?xf32>) outs(%lowest : tensor<?xf32>) dimensions = [1]
  %maxes = linalg.broadcast
      ins(%max : tensor<?xf32>) outs(%full : tensor<?x?xf32>) dimensions = [1]
  %shifted = linalg.elemwise_binary {fun = #linalg.binary_fn<sub>}
      ins(%x, %maxes : tensor<?x?xf32>, tensor<?x?xf32>) outs(%full : tensor<?x?xf32>) -> tensor<?x?xf32>
  %e = linalg.elemwise_unary {fun = #linalg.unary_fn<exp>}
      ins(%shifted : tensor<?x?xf32>) outs(%full : tensor<?x?xf32>) -> tensor<?x?xf32>
  %zeros = linalg.fill
      ins(%zero : f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %sum = linalg.reduce { arith.addf }
      ins(%e : tensor<?x?xf32>) outs(%zeros : tensor<?xf32>) dimensions = [1]
  %sums = linalg.broadcast
      ins(%sum : tensor<?xf32>) outs(%full : tensor<?x?xf32>) dimensions = [1]
  %y = linalg.elemwise_binary {fun = #linalg.binary_fn<div>}
      ins(%e, %sums : tensor<?x?xf32>, tensor<?x?xf32>) outs(%full : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
