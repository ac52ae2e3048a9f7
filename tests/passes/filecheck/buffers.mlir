// RUN: hfusion-opt %s -p hfusion-to-vec,vec-assign-buffers | filecheck %s

// Loads are read in place, a dead value's slot is reused, and the last ops work in the output.
// CHECK:      slots = [#vec.slot<temp, full, 4>]
// CHECK-NEXT: vec.load(%x) at 0 strides [64, 1] :
// CHECK-NEXT: vec.map exp({{%[0-9]+}}) {slot = 0 : i64}
// CHECK-NEXT: vec.map log({{%[0-9]+}}) {slot = 0 : i64}
// CHECK-NEXT: vec.map sqrt({{%[0-9]+}}) :
// CHECK-NEXT: vec.map add({{%[0-9]+, %[0-9]+}}) :
// CHECK-NEXT: vec.store({{.*}} {direct}
!v = tensor<64xf32>
func.func @f(%x: !v) -> !v {
  %0 = math.exp %x : !v
  %1 = math.log %0 : !v
  %2 = math.sqrt %1 : !v
  %3 = arith.addf %2, %1 : !v
  return %3 : !v
}
