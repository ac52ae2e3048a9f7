// RUN: hfusion-opt %s -p hfusion-sink-into-concats | filecheck %s

// CHECK-LABEL: @stored
// CHECK:         %[[A:.*]] = linalg.elemwise_unary {{.*}} ins(%a :
// CHECK:         %[[B:.*]] = linalg.elemwise_unary {{.*}} ins(%b :
// CHECK:         tensor.insert_slice %[[A]]
// CHECK-NEXT:    tensor.insert_slice %[[B]]
// CHECK-NEXT:    return
!whole = tensor<8xf32>
func.func @stored(%a: tensor<3xf32>, %b: tensor<5xf32>) -> !whole {
  %joined = tensor.concat dim(0) %a, %b : (tensor<3xf32>, tensor<5xf32>) -> !whole
  %empty = tensor.empty() : !whole
  %r = linalg.exp ins(%joined : !whole) outs(%empty : !whole) -> !whole
  return %r : !whole
}

// A reduction needs the whole, so nothing moves.
// CHECK-LABEL: @reduced
// CHECK:         %joined = tensor.insert_slice
// CHECK:         linalg.elemwise_unary {{.*}} ins(%joined :
func.func @reduced(%a: tensor<3xf32>, %b: tensor<5xf32>) -> tensor<f32> {
  %joined = tensor.concat dim(0) %a, %b : (tensor<3xf32>, tensor<5xf32>) -> !whole
  %empty = tensor.empty() : !whole
  %e = linalg.exp ins(%joined : !whole) outs(%empty : !whole) -> !whole
  %one = tensor.empty() : tensor<f32>
  %r = linalg.reduce { arith.addf } ins(%e : !whole) outs(%one : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}
