// RUN: hfusion-opt %s -p hfusion-inline | filecheck %s

// CHECK-NOT: @table
// CHECK-NOT: @square
memref.global "private" constant @table : memref<2xf32> = dense<[1.0, 2.0]>

func.func private @square(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = arith.mulf %x, %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: @caller
// CHECK-NEXT: %[[TABLE:.*]] = arith.constant dense<[1.0{{.*}}]> : memref<2xf32>
// CHECK-NEXT: %[[X:.*]] = bufferization.to_tensor %[[TABLE]]
// CHECK-NEXT: %[[Y:.*]] = arith.mulf %[[X]], %[[X]]
// CHECK-NEXT: return %[[Y]]
func.func @caller() -> tensor<2xf32> {
  %table = memref.get_global @table : memref<2xf32>
  %x = bufferization.to_tensor %table : memref<2xf32>
  %0 = call @square(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
