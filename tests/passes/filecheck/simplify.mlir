// RUN: hfusion-opt %s -p hfusion-simplify | filecheck %s
// RUN: hfusion-opt %s -p cse,canonicalize,cse | filecheck %s

// CHECK-LABEL: @a_splat_stays_compact
// CHECK: %[[SIX:.*]] = arith.constant 6.0
// CHECK-NEXT: linalg.fill ins(%[[SIX]] :
// CHECK-NEXT: return
func.func @a_splat_stays_compact(%o: tensor<?xf32>) -> tensor<?xf32> {
  %two = arith.constant 2.0 : f32
  %four = arith.addf %two, %two : f32
  %0 = linalg.fill ins(%two : f32) outs(%o : tensor<?xf32>) -> tensor<?xf32>
  %1 = linalg.add ins(%0, %four : tensor<?xf32>, f32) outs(%o : tensor<?xf32>) -> tensor<?xf32>
  return %1 : tensor<?xf32>
}

// CHECK-LABEL: @only_negative_zero_adds_nothing
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant 0.0
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %x, %[[ZERO]]
// CHECK-NEXT: return %[[SUM]], %x
func.func @only_negative_zero_adds_nothing(%x: f32) -> (f32, f32) {
  %plus = arith.constant 0.0 : f32
  %minus = arith.constant -0.0 : f32
  %0 = arith.addf %x, %plus : f32
  %1 = arith.addf %x, %minus : f32
  return %0, %1 : f32, f32
}

// CHECK-LABEL: @a_check_of_sizes_stays
// CHECK-NEXT: %[[CHECKED:.*]] = hfusion.load ins(%x : {{.*}}) outs(%other :
// CHECK-NEXT: return %x, %[[CHECKED]]
func.func @a_check_of_sizes_stays(%x: tensor<?xf32>, %other: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %same = tensor.empty(%n) : tensor<?xf32>
  %0 = hfusion.load ins(%x : tensor<?xf32>) outs(%same : tensor<?xf32>) -> tensor<?xf32>
  %1 = hfusion.load ins(%x : tensor<?xf32>) outs(%other : tensor<?xf32>) -> tensor<?xf32>
  return %0, %1 : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: @pairs_that_cancel
// CHECK-NEXT: return %x
func.func @pairs_that_cancel(%x: tensor<2x3xf32>, %t: tensor<3x2xf32>) -> tensor<2x3xf32> {
  %0 = linalg.transpose ins(%x : tensor<2x3xf32>) outs(%t : tensor<3x2xf32>) permutation = [1, 0]
  %1 = linalg.transpose ins(%0 : tensor<3x2xf32>) outs(%x : tensor<2x3xf32>) permutation = [1, 0]
  %2 = tensor.collapse_shape %1 [[0, 1]] : tensor<2x3xf32> into tensor<6xf32>
  %3 = tensor.expand_shape %2 [[0, 1]] output_shape [2, 3] : tensor<6xf32> into tensor<2x3xf32>
  %4 = arith.negf %3 : tensor<2x3xf32>
  %5 = arith.negf %4 : tensor<2x3xf32>
  return %5 : tensor<2x3xf32>
}

// CHECK-LABEL: @equal_bodies_merge
// CHECK-NEXT: %[[SUM:.*]] = linalg.reduce { arith.addf }
// CHECK-NEXT: %[[PRODUCT:.*]] = linalg.reduce { arith.mulf }
// CHECK-NEXT: return %[[SUM]], %[[SUM]], %[[PRODUCT]]
func.func @equal_bodies_merge(%x: tensor<4xf32>, %o: tensor<f32>) -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %0 = linalg.reduce { arith.addf } ins(%x : tensor<4xf32>) outs(%o : tensor<f32>) dimensions = [0]
  %1 = linalg.reduce { arith.addf } ins(%x : tensor<4xf32>) outs(%o : tensor<f32>) dimensions = [0]
  %2 = linalg.reduce { arith.mulf } ins(%x : tensor<4xf32>) outs(%o : tensor<f32>) dimensions = [0]
  return %0, %1, %2 : tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: @effects_stay
// CHECK-COUNT-2: atomic_kind<add>
// CHECK-NEXT: %before = bufferization.to_tensor
// CHECK-COUNT-2: linalg.exp
// CHECK-NEXT: %after = bufferization.to_tensor
func.func @effects_stay(%x: tensor<4xf32>, %m: memref<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = hfusion.store {atomic_kind = #hfusion.atomic_kind<add>} ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  %1 = hfusion.store {atomic_kind = #hfusion.atomic_kind<add>} ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  %before = bufferization.to_tensor %m : memref<4xf32>
  linalg.exp ins(%m : memref<4xf32>) outs(%m : memref<4xf32>)
  linalg.exp ins(%m : memref<4xf32>) outs(%m : memref<4xf32>)
  %after = bufferization.to_tensor %m : memref<4xf32>
  return %before, %after : tensor<4xf32>, tensor<4xf32>
}
