// RUN: hfusion-opt %s --target ascend910b -p hfusion-fuse,vec-tile | filecheck %s

// Once the tile is known to hold a row of 3, the plain form goes.
// CHECK-NOT: vec.kernel @static_0(
// CHECK-NOT: arith.constant true
// CHECK:     vec.launch @static_0_boxed({{[^)]*}}){{$}}
// CHECK-NOT: vec.launch
func.func @static(%x: tensor<5000x3xf32>, %init: tensor<5000xf32>) -> tensor<5000xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<5000x3xf32>) outs(%init : tensor<5000xf32>) dimensions = [1]
  return %y : tensor<5000xf32>
}
