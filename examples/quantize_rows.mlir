// Per-row int8 quantisation: each row is scaled so that its largest magnitude becomes 127.
func.func @quantize_rows(%x: tensor<?x1024xf32>) -> (tensor<?x1024xi8>, tensor<?xf32>) {
  %tiny = arith.constant 1.0e-12 : f32
  %levels = arith.constant 127.0 : f32
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x1024xf32>
  %full = tensor.empty(%rows) : tensor<?x1024xf32>
  %row = tensor.empty(%rows) : tensor<?xf32>
  %bytes = tensor.empty(%rows) : tensor<?x1024xi8>
  %magnitudes = linalg.elemwise_unary {fun = #linalg.unary_fn<abs>}
      ins(%x : tensor<?x1024xf32>) outs(%full : tensor<?x1024xf32>) -> tensor<?x1024xf32>
  %floor = linalg.fill
      ins(%tiny : f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %peak = linalg.reduce { arith.maximumf }
      ins(%magnitudes : tensor<?x1024xf32>) outs(%floor : tensor<?xf32>) dimensions = [1]
  %scale = linalg.elemwise_binary {fun = #linalg.binary_fn<div>}
      ins(%peak, %levels : tensor<?xf32>, f32) outs(%row : tensor<?xf32>) -> tensor<?xf32>
  %scales = linalg.broadcast
      ins(%scale : tensor<?xf32>) outs(%full : tensor<?x1024xf32>) dimensions = [1]
  %scaled = linalg.elemwise_binary {fun = #linalg.binary_fn<div>}
      ins(%x, %scales : tensor<?x1024xf32>, tensor<?x1024xf32>) outs(%full : tensor<?x1024xf32>) -> tensor<?x1024xf32>
  %q = hfusion.cast {enable_saturate = true, round_mode = #hfusion.round_mode<rint>}
      ins(%scaled : tensor<?x1024xf32>) outs(%bytes : tensor<?x1024xi8>) -> tensor<?x1024xi8>
  return %q, %scale : tensor<?x1024xi8>, tensor<?xf32>
}
