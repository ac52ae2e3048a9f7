// A plain store of |b|, and then an atomic minimum with |a| on top of it.
func.func @atomic_min(%a: tensor<256xf16>, %b: tensor<256xf16>) -> tensor<256xf16> {
  %init = tensor.empty() : tensor<256xf16>
  %abs_a = linalg.elemwise_unary {fun = #linalg.unary_fn<abs>}
      ins(%a : tensor<256xf16>) outs(%init : tensor<256xf16>) -> tensor<256xf16>
  %abs_b = linalg.elemwise_unary {fun = #linalg.unary_fn<abs>}
      ins(%b : tensor<256xf16>) outs(%init : tensor<256xf16>) -> tensor<256xf16>
  %stored = hfusion.store
      ins(%abs_b : tensor<256xf16>) outs(%init : tensor<256xf16>) -> tensor<256xf16>
  %least = hfusion.store {atomic_kind = #hfusion.atomic_kind<min>}
      ins(%abs_a : tensor<256xf16>) outs(%stored : tensor<256xf16>) -> tensor<256xf16>
  return %least : tensor<256xf16>
}
