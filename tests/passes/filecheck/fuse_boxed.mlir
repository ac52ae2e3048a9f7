// RUN: hfusion-opt %s --target ascend910b -p hfusion-fuse | filecheck %s

// The rows may be short, so the sum has a boxed form too, and the host chooses.
// CHECK:      vec.kernel @dynamic_0_boxed({{.*}}) sizes [?, ?] reduced [0]
// CHECK-NEXT:   vec.load_box(%x) at 0 rows [%{{.*}}] by [1] columns [%{{.*}}] by [%{{.*}}] : !vec.tile<f32, full>
// CHECK:        vec.reduce add({{.*}}) : !vec.tile<f32, column>
// CHECK:      vec.launch @dynamic_0_boxed({{.*}}) if %boxed
// CHECK:      vec.launch @dynamic_0({{.*}}) unless %boxed
func.func @dynamic(%x: tensor<?x?xf32>, %init: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<?x?xf32>) outs(%init : tensor<?xf32>) dimensions = [1]
  return %y : tensor<?xf32>
}
