// RUN: hfusion-opt %s -p hfusion-bufferize | filecheck %s
// RUN: hfusion-opt %s -p hfusion-bufferize,hfusion-bufferize | filecheck %s
// RUN: hfusion-opt %s -p hfusion-promote-memrefs | filecheck %s --check-prefix=WHOLE

!m = memref<4xf32>
!row = memref<4xf32, strided<[1], offset: ?>>
!part = memref<?xf32, strided<[1], offset: ?>>

// CHECK-LABEL: @whole_buffers
// CHECK-NEXT: %[[X:.*]] = bufferization.to_tensor %x
// CHECK-NEXT: tensor.empty
// CHECK-NEXT: %[[EXP:.*]] = linalg.exp ins(%[[X]] :
// CHECK-NEXT: %[[SUM:.*]] = linalg.add ins(%[[EXP]], %[[X]] :
// CHECK-NEXT: bufferization.materialize_in_destination %[[SUM]] in writable %x
// CHECK-NEXT: return
// WHOLE-LABEL: @whole_buffers
// WHOLE: bufferization.materialize_in_destination
func.func @whole_buffers(%x: !m) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  linalg.add ins(%tmp, %x : !m, !m) outs(%x : !m)
  return
}

// The temporary is promoted, in a loop too. The row stays in memory.
// CHECK-LABEL: @rows
// CHECK: scf.for
// CHECK-NOT: memref.alloc
// CHECK: %[[ROW:.*]] = tile.load %row
// CHECK-NEXT: %[[EXP:.*]] = linalg.exp ins(%[[ROW]] :
// CHECK: %[[ABS:.*]] = linalg.abs ins(%[[EXP]] :
// CHECK-NEXT: tile.store %[[ABS]] : tensor<4xf32> into %row
// WHOLE-LABEL: @rows
// WHOLE: memref.alloc
// WHOLE-NOT: tile.
func.func @rows(%x: memref<?x4xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    %row = memref.subview %x[%i, 0] [1, 4] [1, 1] : memref<?x4xf32> to !row
    %tmp = memref.alloc() : !m
    linalg.exp ins(%row : !row) outs(%tmp : !m)
    linalg.abs ins(%tmp : !m) outs(%row : !row)
  }
  return
}

// CHECK-LABEL: @masked
// CHECK-NOT: memref.alloc
// CHECK: %[[NEW:.*]] = tile.load %from : {{.*}} padded %other : f32 -> tensor<4xf32>
// CHECK-NEXT: tile.store %[[NEW]] : tensor<4xf32> into %to : {{.*}} where %mask
// CHECK-NEXT: return
func.func @masked(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %other: f32, %mask: tensor<4xi1>)
    attributes {global_kernel = "local"} {
  %from = memref.reinterpret_cast %x to offset: [0], sizes: [%n], strides: [1] : memref<?xf32> to !part
  %to = memref.reinterpret_cast %y to offset: [0], sizes: [4], strides: [1] : memref<?xf32> to !row
  %buffer = memref.alloc() : !m
  linalg.fill ins(%other : f32) outs(%buffer : !m)
  %corner = memref.subview %buffer[0] [%n] [1] : !m to !part
  memref.copy %from, %corner : !part to !part
  %new = bufferization.to_tensor %buffer : !m
  %old = bufferization.to_tensor %to : !row
  %both = arith.select %mask, %new, %old : tensor<4xi1>, tensor<4xf32>
  bufferization.materialize_in_destination %both in writable %to : (tensor<4xf32>, !row) -> ()
  return
}

// CHECK-LABEL: @bounded
// CHECK: tile.load %[[VIEW:[a-z]*]] : {{.*}} where %mask : tensor<4xi1> -> tensor<4xf32>
// CHECK: tile.load %[[VIEW]] : {{.*}} {tile.speculative} -> tensor<4xf32>
// CHECK: tile.load %[[VIEW]] : memref<4xf32, strided<[1], offset: ?>> -> tensor<4xf32>
func.func @bounded(%x: memref<?xf32>, %zeros: tensor<4xf32>, %mask: tensor<4xi1>)
    attributes {global_kernel = "local"} {
  %view = memref.reinterpret_cast %x to offset: [0], sizes: [4], strides: [1] : memref<?xf32> to !row
  %masked = bufferization.to_tensor %view : !row
  %a = arith.select %mask, %masked, %zeros : tensor<4xi1>, tensor<4xf32>
  hfusion.print "a" {hex = false} %a : tensor<4xf32>
  %maybe = bufferization.to_tensor %view : !row
  %b = arith.select %mask, %zeros, %maybe : tensor<4xi1>, tensor<4xf32>
  hfusion.print "b" {hex = false} %b : tensor<4xf32>
  %plain = bufferization.to_tensor %view : !row
  hfusion.print "c" {hex = false} %plain : tensor<4xf32>
  return
}
