// RUN: hfusion-opt %s -p hfusion-expand-sorts | filecheck %s

// Four lanes take three steps.
// CHECK-LABEL: @kernel
// CHECK-NOT: hfusion.sort
// CHECK: arith.constant dense<[1, 3, 1]>
// CHECK: scf.for
// CHECK: hfusion.gather
// CHECK: scf.yield
// CHECK: hfusion.gather {{.*}}ins(%x,
func.func @kernel(%x: tensor<4xf32>) -> tensor<4xf32> attributes {global_kernel = "local"} {
  %0 = hfusion.sort ins(%x : tensor<4xf32>) descending = false sort_axis = 0 -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @function
// CHECK-NEXT: hfusion.sort
func.func @function(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = hfusion.sort ins(%x : tensor<4xf32>) descending = false sort_axis = 0 -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
