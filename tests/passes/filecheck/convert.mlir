// RUN: hfusion-opt %s -p hfusion-convert | filecheck %s

// CHECK-LABEL: @spellings
// CHECK: linalg.fill
// CHECK: #linalg.binary_fn<mul>
// CHECK: #linalg.unary_fn<exp>
// CHECK: hfusion.cast {round_mode = #hfusion.round_mode<trunc>}
// CHECK-NEXT: return
func.func @spellings(%x: tensor<4xf32>) -> tensor<4xi32> {
  %two = arith.constant dense<2.0> : tensor<4xf32>
  %0 = arith.mulf %x, %two : tensor<4xf32>
  %1 = linalg.exp ins(%0 : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  %2 = arith.fptosi %1 : tensor<4xf32> to tensor<4xi32>
  return %2 : tensor<4xi32>
}

// CHECK-LABEL: @matrix_times_vector
// CHECK: %[[IDENTITY:.*]] = linalg.fill
// CHECK: linalg.transpose ins(%m
// CHECK: linalg.broadcast ins(%v
// CHECK: %[[PRODUCTS:.*]] = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
// CHECK-NEXT: linalg.reduce { arith.addf } ins(%[[PRODUCTS]] : {{.*}}) outs(%[[IDENTITY]] : {{.*}}) dimensions = [1]
// CHECK-NEXT: return
func.func @matrix_times_vector(%m: tensor<8x4xf32>, %v: tensor<8xf32>) -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4xf32>
  %0 = linalg.generic {iterator_types = ["parallel", "reduction"], indexing_maps = [
      affine_map<(i, k) -> (k, i)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]}
      ins(%m, %v : tensor<8x4xf32>, tensor<8xf32>) outs(%e : tensor<4xf32>) {
    ^bb0(%a: f32, %b: f32, %sum: f32):
      %product = arith.mulf %a, %b : f32
      %next = arith.addf %sum, %product : f32
      linalg.yield %next : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-NOT: @square
func.func private @square(%x: memref<4xf32>, %y: memref<4xf32>) {
  linalg.mul ins(%x, %x : memref<4xf32>, memref<4xf32>) outs(%y : memref<4xf32>)
  return
}

// CHECK-LABEL: @memrefs
// CHECK-NEXT: bufferization.to_tensor %in
// CHECK-NEXT: bufferization.to_tensor %out
// CHECK-NEXT: tensor.empty
// CHECK-NEXT: #linalg.binary_fn<mul>
// CHECK-NEXT: %[[LAST:.*]] = linalg.elemwise_binary
// CHECK-NEXT: bufferization.materialize_in_destination %[[LAST]] in writable %out
// CHECK-NEXT: return
func.func @memrefs(%in: memref<4xf32>, %out: memref<4xf32>) {
  %t = memref.alloc() : memref<4xf32>
  call @square(%in, %t) : (memref<4xf32>, memref<4xf32>) -> ()
  call @square(%t, %out) : (memref<4xf32>, memref<4xf32>) -> ()
  return
}

// CHECK-LABEL: @not_runnable
// CHECK-NEXT: memref.subview
// CHECK-NEXT: linalg.exp
// CHECK-NEXT: return
func.func @not_runnable(%m: memref<4xf32>) {
  %half = memref.subview %m[0] [2] [1] : memref<4xf32> to memref<2xf32>
  linalg.exp ins(%half : memref<2xf32>) outs(%half : memref<2xf32>)
  return
}

// CHECK-LABEL: @pad
// CHECK: %[[PADDING:.*]] = linalg.fill ins(%v
// CHECK-NEXT: tensor.insert_slice %x into %[[PADDING]][1] [4] [1]
func.func @pad(%x: tensor<4xf32>, %v: f32) -> tensor<7xf32> {
  %0 = tensor.pad %x low[1] high[2] {
    ^bb0(%i: index):
      tensor.yield %v : f32
  } : tensor<4xf32> to tensor<7xf32>
  return %0 : tensor<7xf32>
}

// CHECK-LABEL: @saturate
// CHECK: hfusion.cast {enable_overflow = false}
// CHECK-NEXT: return
func.func @saturate(%x: tensor<4xi32>, %o: tensor<4xi8>) -> tensor<4xi8> {
  %0 = hfusion.cast ins(%x : tensor<4xi32>) outs(%o : tensor<4xi8>) -> tensor<4xi8>
  annotation.mark %0 {overflow_mode = "saturate"} : tensor<4xi8>
  return %0 : tensor<4xi8>
}
