// RUN: hfusion-opt %s -p hfusion-fuse-ops | filecheck %s

!v = tensor<64xf32>
!m = tensor<64x64xf32>

// Producers, siblings and several outputs, in a function that has no tag.
// CHECK-LABEL: func.func private @siblings_0
// CHECK-SAME:    #hacc.function_kind<DEVICE>
// CHECK:         %e = linalg.elemwise_unary {fun = #linalg.unary_fn<exp>}
// CHECK-NEXT:    %sum = linalg.elemwise_binary
// CHECK-NEXT:    %abs = linalg.elemwise_unary
// CHECK-NEXT:    return %e, %sum, %abs
// CHECK-LABEL: func.func @siblings(
// CHECK-NEXT:    tensor.empty
// CHECK-NEXT:    call @siblings_0
// CHECK-NEXT:    return
func.func @siblings(%x: !v) -> (!v, !v, !v) {
  %init = tensor.empty() : !v
  %e = linalg.exp ins(%x : !v) outs(%init : !v) -> !v
  %sum = linalg.add ins(%e, %x : !v, !v) outs(%init : !v) -> !v
  %abs = linalg.abs ins(%x : !v) outs(%init : !v) -> !v
  return %e, %sum, %abs : !v, !v, !v
}

// The sum of sums needs the row sums first, and the boundary says why.
// CHECK-LABEL: func.func private @total_0
// CHECK:         linalg.reduce
// CHECK-SAME:    hfusion.boundary = "its user reduces over other axes"
// CHECK-LABEL: func.func private @total_1
// CHECK-LABEL: func.func @total(
// CHECK-SAME:    #hacc.function_kind<HOST>
// CHECK:         %rows = call @total_0
// CHECK-NEXT:    call @total_1({{.*}}%rows
func.func @total(%x: !m) -> tensor<f32> attributes {hacc.function_kind = #hacc.function_kind<HOST>} {
  %row = tensor.empty() : !v
  %one = tensor.empty() : tensor<f32>
  %rows = linalg.reduce { arith.addf } ins(%x : !m) outs(%row : !v) dimensions = [1]
  %all = linalg.reduce { arith.addf } ins(%rows : !v) outs(%one : tensor<f32>) dimensions = [0]
  return %all : tensor<f32>
}

// A call with no body stays between the ops that it separates: one kernel would be a cycle.
// CHECK-LABEL: func.func @around(
// CHECK:         call @around_0
// CHECK-NEXT:    call @outside
// CHECK-NEXT:    call @around_1
func.func private @outside(!v) -> !v
func.func @around(%x: !v) -> !v {
  %init = tensor.empty() : !v
  %e = linalg.exp ins(%x : !v) outs(%init : !v) -> !v
  %other = call @outside(%e) : (!v) -> !v
  %sum = linalg.add ins(%e, %other : !v, !v) outs(%init : !v) -> !v
  return %sum : !v
}
