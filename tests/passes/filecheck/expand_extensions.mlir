// RUN: hfusion-opt %s -p hfusion-expand-extensions | filecheck %s

// CHECK-LABEL: @f
// CHECK: compare_fn<vlt>
// CHECK: hfusion.select
// CHECK: compare_fn<vgt>
// CHECK-NEXT: hfusion.select {{.*}} outs(%o :
// CHECK-NEXT: return
func.func @f(%x: tensor<4xf32>, %o: tensor<4xf32>) -> tensor<4xf32> {
  %0 = hfusion.elemwise_unary {fun = #hfusion.unary_fn<sign>} ins(%x : tensor<4xf32>) outs(%o : tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
