// RUN: hfusion-opt %s -p hfusion-convert,hfusion-simplify | filecheck %s

// CHECK-LABEL: @flip
// CHECK-NEXT: tensor.extract_slice %x[0, 5] [4, 6] [1, -1]
// CHECK-NEXT: return
func.func @flip(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %r = hfusion.flip %x : tensor<4x6xf32> flip_axis = -1 -> tensor<4x6xf32>
  return %r : tensor<4x6xf32>
}

// CHECK-LABEL: @interleave
// CHECK: tensor.insert_slice %x into %{{.*}}[0, 0] [3, 1] [1, 1]
// CHECK-NEXT: tensor.insert_slice %y into %{{.*}}[0, 1] [3, 1] [1, 1]
// CHECK-NEXT: tensor.collapse_shape
func.func @interleave(%x: tensor<3xf32>, %y: tensor<3xf32>) -> tensor<6xf32> {
  %r = hfusion.interleave %x, %y : tensor<3xf32>, tensor<3xf32> -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// CHECK-LABEL: @histogram
// CHECK: hfusion.cast {cast = #hfusion.type_fn<cast_unsigned>}
// CHECK: hfusion.scatter {atomic_kind = #hfusion.atomic_kind<add>, hfusion.out_of_range = "keep"}
func.func @histogram(%x: tensor<9xi8>) -> tensor<4xi32> {
  %r = hfusion.histogram %x, 4 : tensor<9xi8> -> tensor<4xi32>
  return %r : tensor<4xi32>
}

// The indices stay 32 bits wide, and the gather makes the check.
// CHECK-LABEL: @embedding
// CHECK: %[[IDS:.*]] = linalg.broadcast ins(%ids
// CHECK-NOT: cf.assert
// CHECK: hfusion.gather {hfusion.out_of_range = "error"} ins(%table, %[[IDS]] : tensor<100x8xf32>, tensor<5x8xi32>) {{.*}} axis = 0
func.func @embedding(%table: tensor<100x8xf32>, %ids: tensor<5xi32>) -> tensor<5x8xf32> {
  %rows = arith.constant 100 : index
  %e = tensor.empty() : tensor<5x8xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<5xi32>) outs(%e : tensor<5x8xf32>) {
  ^bb0(%id: i32, %unused: f32):
    %row = arith.index_cast %id : i32 to index
    %column = linalg.index 1 : index
    %inside = arith.cmpi slt, %row, %rows : index
    cf.assert %inside, "no such row"
    %v = tensor.extract %table[%row, %column] : tensor<100x8xf32>
    linalg.yield %v : f32
  } -> tensor<5x8xf32>
  return %r : tensor<5x8xf32>
}

// CHECK-LABEL: @variadic_arg_max
// CHECK-NOT: hfusion.arange
// CHECK: hfusion.reduce_with_index {tie_break_left = true, unsigned_src = false} <max> ins(%x : tensor<4x6xi32>)
// CHECK-NOT: linalg.reduce
func.func @variadic_arg_max(%x: tensor<4x6xi32>, %v: tensor<4xi32>, %p: tensor<4xi32>) -> tensor<4xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %columns = hfusion.arange strides[%c0, %c1] outs(%x : tensor<4x6xi32>) -> tensor<4x6xi32>
  %r:2 = linalg.reduce ins(%x, %columns : tensor<4x6xi32>, tensor<4x6xi32>) outs(%v, %p : tensor<4xi32>, tensor<4xi32>) dimensions = [1]
    (%new: i32, %here: i32, %best: i32, %there: i32) {
      %greater = arith.cmpi sgt, %new, %best : i32
      %equal = arith.cmpi eq, %new, %best : i32
      %earlier = arith.cmpi slt, %here, %there : i32
      %tie = arith.andi %equal, %earlier : i1
      %wins = arith.ori %greater, %tie : i1
      %value = arith.select %wins, %new, %best : i32
      %index = arith.select %wins, %here, %there : i32
      linalg.yield %value, %index : i32, i32
    }
  return %r#1 : tensor<4xi32>
}

// The constant is the greatest f32 below 0.1.
// CHECK-LABEL: @compare_in_f64
// CHECK-NOT: f64
// CHECK: arith.constant 0.099999994 : f32
// CHECK-NOT: f64
// CHECK: return
func.func @compare_in_f64(%x: tensor<4xf32>) -> tensor<4xi1> {
  %limit = arith.constant dense<0.1> : tensor<4xf64>
  %wide = arith.extf %x : tensor<4xf32> to tensor<4xf64>
  %r = arith.cmpf ogt, %wide, %limit : tensor<4xf64>
  return %r : tensor<4xi1>
}
