// RUN: hfusion-opt %s -p hfusion-check-support,hfusion-check-sizes | filecheck %s
// RUN: hfusion-opt %s -p hfusion-check-sizes,hfusion-check-sizes | filecheck %s

// One check, however often the pass runs, and none for the op that nothing uses.
// CHECK-LABEL: @add
// CHECK:         vec.check equal {{.*}} differ in dimension 0 (from argument 0 and argument 1)
// CHECK-NOT:     vec.check
// CHECK:         binary_fn<add>
// CHECK-NOT:     vec.check
!v = tensor<?xf32>
func.func @add(%x: !v, %y: !v, %z: !v) -> !v {
  %r = linalg.add ins(%x, %y : !v, !v) outs(%x : !v) -> !v
  %unused = linalg.mul ins(%x, %z : !v, !v) outs(%x : !v) -> !v
  return %r : !v
}

// CHECK-LABEL: @static
// CHECK-NOT:     vec.check
func.func @static(%x: tensor<4xf32>) -> tensor<4xf32> {
  %r = linalg.exp ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
