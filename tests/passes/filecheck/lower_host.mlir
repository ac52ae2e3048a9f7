// RUN: hfusion-opt %s -p hfusion-to-vec,vec-lower-host | filecheck %s
// RUN: hfusion-opt %s -p hfusion-to-vec,vec-lower-host,vec-lower-host | filecheck %s

!row = memref<8xf32, strided<[1], offset: ?>>
!half = memref<4xf32, strided<[2], offset: ?>>

// Two views compose into one. Only the index that is not known needs a check.
// CHECK-LABEL: func.func @views
// CHECK: vec.check inside [%i, 1, 1, 4] "in 'memref.subview', the slice is out of bounds in dimension 0"
// CHECK-NOT: vec.check
// CHECK: %[[ROW:.*]] = arith.muli %i,
// CHECK: %[[START:.*]] = arith.addi %[[ROW]],
// CHECK-NEXT: %odd = memref.reinterpret_cast %m to offset: [%[[START]]], sizes: [4], strides: [2]
// CHECK-NEXT: tile.store %s : f32 into %odd
func.func @views(%m: memref<4x8xf32>, %i: index, %s: f32) {
  %row = memref.subview %m[%i, 0] [1, 8] [1, 1] : memref<4x8xf32> to !row
  %odd = memref.subview %row[1] [4] [2] : !row to !half
  linalg.fill ins(%s : f32) outs(%odd : !half)
  return
}

// CHECK-LABEL: func.func @chosen
// CHECK: vec.layout %m
// CHECK: memref.reinterpret_cast %m
func.func @chosen(%a: !row, %b: !row, %first: i1, %s: f32) {
  %m = scf.if %first -> !row { scf.yield %a : !row } else { scf.yield %b : !row }
  %odd = memref.subview %m[1] [4] [2] : !row to !half
  linalg.fill ins(%s : f32) outs(%odd : !half)
  return
}

// CHECK-LABEL: func.func @any_axis
// CHECK: vec.check inside [%axis, 1, 1, 2]
// CHECK: tensor.dim %x,
// CHECK-COUNT-2: arith.select
// CHECK: cf.assert %ok, "no"
func.func @any_axis(%x: tensor<?x3xf32>, %axis: index, %ok: i1) -> index {
  %size = tensor.dim %x, %axis : tensor<?x3xf32>
  hfusion.assert "no" %ok : i1
  return %size : index
}
