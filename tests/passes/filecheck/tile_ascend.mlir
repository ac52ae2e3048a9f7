// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-tile | filecheck %s

// Two buffers in and two out, of 4 bytes an element, fill the 188416 bytes of UB.
// CHECK: queue_depth = 2 : i64, slots = [#vec.slot<in, full, 4>, #vec.slot<out, full, 4>]
// CHECK-SAME: tile_columns = 11776 : i64, tile_elements = 11776 : i64, tile_rows = 1 : i64
func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
