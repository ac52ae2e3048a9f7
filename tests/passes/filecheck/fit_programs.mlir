// RUN: hfusion-opt %s --target ascend910b -p hfusion-fit-programs | filecheck %s
// RUN: hfusion-opt %s -p hfusion-bufferize,hfusion-fit-programs | filecheck %s --check-prefix=CPU

// CPU-NOT: ascend.program

// Rows of 40 bytes are moved as rows of two blocks.
// CHECK-LABEL: @short_rows
// CHECK-SAME:    ascend.program
// CHECK:         %[[PADDED:.*]] = tile.load {{.*}} -> tensor<8x16xf32>
// CHECK:         tensor.extract_slice %[[PADDED]][0, 0] [8, 10] [1, 1]
func.func @short_rows(%m: memref<8x32xf32>) -> tensor<8x10xf32> {
  %part = memref.subview %m[0, 0] [8, 10] [1, 1] : memref<8x32xf32> to memref<8x10xf32, strided<[32, 1]>>
  %t = tile.load %part : memref<8x10xf32, strided<[32, 1]>> -> tensor<8x10xf32>
  return %t : tensor<8x10xf32>
}

// The DMA follows the adjacent elements, and the vector unit transposes.
// CHECK-LABEL: @transposed
// CHECK:         %[[TURNED:.*]] = tile.load {{.*}}strided<[32, 1]>> -> tensor<8x16xf32>
// CHECK:         linalg.transpose ins(%[[TURNED]]
func.func @transposed(%m: memref<256xf32>) -> tensor<16x8xf32> {
  %view = memref.reinterpret_cast %m to offset: [0], sizes: [16, 8], strides: [1, 32] : memref<256xf32> to memref<16x8xf32, strided<[1, 32]>>
  %t = tile.load %view : memref<16x8xf32, strided<[1, 32]>> -> tensor<16x8xf32>
  return %t : tensor<16x8xf32>
}

// The DMA has no xor.
// CHECK-LABEL: @atomics
// CHECK:         tile.atomic "add"
// CHECK:         %[[OLD:.*]] = tile.load
// CHECK:         vxor{{.*}} ins(%[[OLD]], %t
// CHECK:         tile.store
func.func @atomics(%m: memref<8xi32>, %t: tensor<8xi32>) {
  tile.atomic "add" %t : tensor<8xi32> into %m : memref<8xi32>
  tile.atomic "vxor" %t : tensor<8xi32> into %m : memref<8xi32>
  return
}

// The scalar unit multiplies, and the vector unit takes the root.
// CHECK-LABEL: @scalars
// CHECK:         %[[SQUARE:.*]] = arith.mulf %x, %x : f32
// CHECK:         sqrt{{.*}} ins(%[[SQUARE]] : f32) outs(%{{.*}} : tensor<f32>)
func.func @scalars(%m: memref<1xf32>, %x: f32) {
  %square = arith.mulf %x, %x : f32
  %root = math.sqrt %square : f32
  tile.store %root : f32 into %m : memref<1xf32>
  return
}
