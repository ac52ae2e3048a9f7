module {
  ml_program.global private mutable @seed(dense<7> : tensor<i64>) : tensor<i64>
  memref.global "private" constant @table : memref<2xi32> = dense<[1, 2]> {alignment = 64 : i64}
  func.func @order(%x: tensor<4x6xf32>, %i: tensor<4x6xi32>, %m: tensor<4x6xi1>, %v: tensor<4xf32>, %p: tensor<4xi32>, %n: tensor<1xi32>) {
    %a, %a_1 = hfusion.reduce_with_index {tie_break_left = true, unsigned_src = false} <max> ins(%x : tensor<4x6xf32>) outs(%v, %p : tensor<4xf32>, tensor<4xi32>) dimensions = [1] -> tensor<4xf32>, tensor<4xi32>
    %logs = hfusion.logcumsumexp %x : tensor<4x6xf32> cum_dims = [0] reverse = true -> tensor<4x6xf32>
    %b = hfusion.cumsum %x : tensor<4x6xf32> cum_dims = [1] reverse = false -> tensor<4x6xf32>
    %c = hfusion.cummax %x {propagate_nan = false} : tensor<4x6xf32> cum_dims = [0] reverse = true -> tensor<4x6xf32>
    %d, %d_1 = hfusion.sort ins(%x : tensor<4x6xf32>) descending = true sort_axis = 1 -> tensor<4x6xf32>, tensor<4x6xi32>
    %e = hfusion.gather ins(%x, %i : tensor<4x6xf32>, tensor<4x6xi32>) outs(%x : tensor<4x6xf32>) axis = 1 -> tensor<4x6xf32>
    %f = hfusion.flip %x : tensor<4x6xf32> flip_axis = 1 -> tensor<4x6xf32>
    %g = hfusion.interleave %v, %v : tensor<4xf32>, tensor<4xf32> -> tensor<8xf32>
    %h = hfusion.deinterleave %g channel<1> : tensor<8xf32> -> tensor<4xf32>
    %j = hfusion.histogram %p, 4 : tensor<4xi32> -> tensor<4xi32>
    %k, %k_1 = hfusion.mulext %i, %i : tensor<4x6xi32>
    %l = linalg.softmax dimension(1) ins(%x : tensor<4x6xf32>) outs(%x : tensor<4x6xf32>) -> tensor<4x6xf32>
    hfusion.print "x: " {hex = false} %x : tensor<4x6xf32>
    hfusion.assert "why" %m : tensor<4x6xi1>
    hfusion.barrier
    return
  }
  func.func @products(%a: tensor<2x3xi8>, %b: tensor<4x3xi8>, %c: tensor<2x4xi32>, %v: memref<3xf32>, %s: memref<f32>) {
    %0 = linalg.matmul_transpose_b {cast = #linalg.type_fn<cast_unsigned>} ins(%a, %b : tensor<2x3xi8>, tensor<4x3xi8>) outs(%c : tensor<2x4xi32>) -> tensor<2x4xi32>
    linalg.dot ins(%v, %v : memref<3xf32>, memref<3xf32>) outs(%s : memref<f32>)
    return
  }
  func.func @memory(%b: memref<4xf32>, %x: tensor<4xf32>, %i: tensor<4xi32>, %m: tensor<4xi1>, %t: tensor<4x3xf32>, %j: tensor<4x3xi32>, %n: i32, %l: i64) {
    %0 = hfusion.atomic_cas ins(%x, %x : tensor<4xf32>, tensor<4xf32>) outs(%b : memref<4xf32>) -> tensor<4xf32>
    hfusion.atomic_xchg ins(%x : tensor<4xf32>) outs(%b : memref<4xf32>)
    %1 = hfusion.gather_load ins(%b : memref<4xf32>, %i : tensor<4xi32>, %l : i64, %m : tensor<4xi1>, %x : tensor<4xf32>) outs(%0 : tensor<4xf32>) {cache = #hfusion.cache_modifier<none>} -> tensor<4xf32>
    hfusion.scatter_store ins(%i : tensor<4xi32>, %x : tensor<4xf32>, %l : i64) outs(%b : memref<4xf32>)
    %2 = hfusion.indirect_load ins(%b : memref<4xf32>, %i : tensor<4xi32>, %m : tensor<4xi1>, %x : tensor<4xf32>) outs(%1 : tensor<4xf32>) -> tensor<4xf32>
    hfusion.indirect_store ins(%x : tensor<4xf32>, %i : tensor<4xi32>, %m : tensor<4xi1>) outs(%b : memref<4xf32>)
    %3 = hfusion.embedding_gather ins(%b : memref<4xf32>, %i : tensor<4xi32>, %l : i64, [%n, %n : i32, i32], [%l, %l : i64, i64]) outs(%t : tensor<4x3xf32>) -> tensor<4x3xf32>
    %4 = hfusion.gatherT ins(%b : memref<4xf32>, %j : tensor<4x3xi32>, %l : i64, %n : i32, [%l, %l : i64, i64], [%n, %n : i32, i32], [%n, %n : i32, i32]) outs(%t : tensor<4x3xf32>) -> tensor<4x3xf32>
    hfusion.scatterT ins(%b : memref<4xf32>, %t : tensor<4x3xf32>, %j : tensor<4x3xi32>, %l : i64, %n : i32, [%l, %l : i64, i64], [%n, %n : i32, i32], [%n, %n : i32, i32])
    hfusion.index_put ins(%b : memref<4xf32>, %i : tensor<4xi32>, %t : tensor<4x3xf32>, %n : i32, %l : i64, [%n, %n : i32, i32], [%n, %n : i32, i32], [%l, %l : i64, i64])
    %5 = memref.get_global @table : memref<2xi32>
    return
  }
}
