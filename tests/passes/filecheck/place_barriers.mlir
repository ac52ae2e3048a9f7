// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,ascend-place-barriers | filecheck %s
// RUN: hfusion-opt %s --target ascend950 -p hfusion-to-vec,ascend-place-barriers | filecheck %s --check-prefix ORDERED

// Only a call that depends on an earlier one waits. The 950 sees to that itself.
// CHECK-LABEL: ascend.device @calls
// CHECK:      ascend.call "abs f32"
// CHECK-NEXT: ascend.call "abs f32"
// CHECK-NEXT: ascend.barrier vector
// CHECK-NEXT: ascend.call "add f32"
// ORDERED-NOT: ascend.barrier vector
// ORDERED:     ascend.barrier all
func.func @calls(%x: tensor<64xf32>, %y: tensor<64xf32>) -> tensor<64xf32> {
  %a = math.absf %x : tensor<64xf32>
  %b = math.absf %y : tensor<64xf32>
  %c = arith.addf %a, %b : tensor<64xf32>
  return %c : tensor<64xf32>
}

// Flags surround a scalar loop, and every pipe drains before UB goes to the next kernel.
// CHECK-LABEL: ascend.device @loop
// CHECK:      ascend.flag scalar after vector
// CHECK-NEXT: ascend.lanes full
// CHECK:      }
// CHECK-NEXT: ascend.flag vector after scalar
// CHECK:      ascend.barrier all
// CHECK-NEXT: ascend.reset
func.func @loop(%n: tensor<64xi64>, %x: tensor<9xf32>) -> (tensor<64xi64>, tensor<9xf32>) {
  %power = math.ipowi %n, %n : tensor<64xi64>
  %abs = math.absf %x : tensor<9xf32>
  return %power, %abs : tensor<64xi64>, tensor<9xf32>
}
