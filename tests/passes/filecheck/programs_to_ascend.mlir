// RUN: hfusion-opt %s --target ascend910b -p hfusion-fuse,vec-lower-host,vec-programs-to-ascend,ascend-place-barriers | filecheck %s

// The total is updated where it lies, and each row takes the next buffer of a queue.
// CHECK:      vec.kernel @sum_rows_program
// CHECK-SAME:   stands_in
// CHECK:      ascend.kernel @sum_rows_program
// CHECK:        %inQueue = ascend.queue in buffers 6 bytes 256
// CHECK:        %[[X:.*]] = ascend.pointer(%x,
// CHECK:        ascend.tiles [0]
// CHECK:          ascend.call "fill f32"
// CHECK:          ascend.for
// CHECK:            ascend.require
// CHECK:            %[[ROW:.*]] = ascend.alloc(%inQueue)
// CHECK:            ascend.load_box(%[[X]], %[[ROW]],
// CHECK-NEXT:       ascend.enqueue(%[[ROW]])
// CHECK:            ascend.compute space [1, 64]
// CHECK:              ascend.barrier vector
// CHECK-NEXT:         ascend.call "add f32"
// CHECK-NEXT:       }
// CHECK-NEXT:       ascend.free
// CHECK-NEXT:     }
// CHECK:          ascend.flag store after vector
// CHECK-NEXT:     ascend.store_box
// CHECK-NEXT:     ascend.flag vector after store
// CHECK:      func.func @sum_rows
// CHECK-NOT:    scf.for
// CHECK:        vec.launch @sum_rows_program
!row = memref<64xf32, strided<[1], offset: ?>>
func.func @sum_rows(%x: memref<?x64xf32>, %n: index) -> tensor<64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : tensor<64xf32>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %zeros) -> tensor<64xf32> {
    %view = memref.subview %x[%i, 0] [1, 64] [1, 1] : memref<?x64xf32> to !row
    %row = bufferization.to_tensor %view : !row
    %next = arith.addf %so_far, %row : tensor<64xf32>
    scf.yield %next : tensor<64xf32>
  }
  return %total : tensor<64xf32>
}
