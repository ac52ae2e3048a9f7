// RUN: hfusion-opt %s -p hfusion-downgrade-fp64 | filecheck %s

// The casts go, the signature changes, and a finite constant stays finite.
// CHECK-LABEL: func.func @scaled(%x: f32) -> f32
// CHECK-NEXT:    %huge = arith.constant 3.40282{{[0-9]*}}e+38 : f32
// CHECK-NEXT:    arith.mulf %x, %huge : f32
func.func @scaled(%x: f32) -> f64 {
  %huge = arith.constant 1.0e300 : f64
  %wide = arith.extf %x : f32 to f64
  %r = arith.mulf %wide, %huge : f64
  return %r : f64
}
