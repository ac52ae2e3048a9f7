// RUN: hfusion-opt %s -p hfusion-fuse-ops,hfusion-to-vec | filecheck %s
// RUN: hfusion-opt %s -p hfusion-fuse | filecheck %s

// Contiguous axes collapse, a broadcast is stride 0, and a slice is an offset.
// CHECK-LABEL: vec.kernel @views_0
// CHECK-SAME:    sizes [6, 8] {
// CHECK-NEXT:    vec.load(%x) at 4 strides [16, 1] : !vec.tile<f32, full>
// CHECK-NEXT:    vec.load(%bias) at 0 strides [0, 1] : !vec.tile<f32, column>
// CHECK-NEXT:    vec.map add
// CHECK-NEXT:    vec.store({{.*}}) at 0 strides [8, 1]
!out = tensor<2x3x8xf32>
func.func @views(%x: tensor<2x3x16xf32>, %bias: tensor<8xf32>) -> !out {
  %init = tensor.empty() : !out
  %part = tensor.extract_slice %x[0, 0, 4] [2, 3, 8] [1, 1, 1] : tensor<2x3x16xf32> to !out
  %spread = linalg.broadcast ins(%bias : tensor<8xf32>) outs(%init : !out) dimensions = [0, 1]
  %y = linalg.add ins(%part, %spread : !out, !out) outs(%init : !out) -> !out
  return %y : !out
}

// Dynamic sizes are checked before anything is allocated. An atomic store follows a plain one.
// CHECK-LABEL: vec.kernel @atomic_0
// CHECK:         vec.store(
// CHECK-NEXT:    vec.store minf(
// CHECK-LABEL: func.func @atomic(
// CHECK:         vec.check equal {{.*}} (from argument 0 and argument 1)
// CHECK:         vec.alloc
// CHECK:         vec.launch @atomic_0
func.func @atomic(%a: tensor<?xf16>, %b: tensor<?xf16>) -> tensor<?xf16> {
  %least = hfusion.store {atomic_kind = #hfusion.atomic_kind<min>}
      ins(%a : tensor<?xf16>) outs(%b : tensor<?xf16>) -> tensor<?xf16>
  return %least : tensor<?xf16>
}

// An f16 sum is made in f32, in one sweep down the columns.
// CHECK-LABEL: vec.kernel @columns_0
// CHECK-SAME:    sizes [100, 8] reduced [0]
// CHECK-NEXT:    vec.sweep
// CHECK-NEXT:      vec.load
// CHECK-NEXT:      vec.cast rint
// CHECK-NEXT:      vec.reduce add({{.*}}) : !vec.tile<f32, column>
// CHECK:         vec.cast rint({{.*}}) : !vec.tile<f16, column>
func.func @columns(%m: tensor<100x8xf16>) -> tensor<8xf16> {
  %init = tensor.empty() : tensor<8xf16>
  %sum = linalg.reduce { arith.addf } ins(%m : tensor<100x8xf16>) outs(%init : tensor<8xf16>) dimensions = [0]
  return %sum : tensor<8xf16>
}
