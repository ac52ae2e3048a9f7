// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,ascend-group-launches | filecheck %s

// The sum and the absolute values need nothing from each other. The last kernel needs the sum.
// CHECK:      ascend.launch {
// CHECK-NEXT:   ascend.run
// CHECK-NEXT:   ascend.reset
// CHECK-NEXT:   ascend.run
// CHECK-NEXT: }
// CHECK-NEXT: ascend.launch {
// CHECK-NEXT:   ascend.run
// CHECK-NEXT: }
func.func @f(%x: tensor<900xf32>, %y: tensor<50xf32>, %z: tensor<70xf32>) -> (tensor<50xf32>, tensor<70xf32>) {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<900xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  %sums = linalg.broadcast ins(%sum : tensor<f32>) outs(%y : tensor<50xf32>) dimensions = [0]
  %scaled = arith.mulf %y, %sums : tensor<50xf32>
  %abs = math.absf %z : tensor<70xf32>
  return %scaled, %abs : tensor<50xf32>, tensor<70xf32>
}
