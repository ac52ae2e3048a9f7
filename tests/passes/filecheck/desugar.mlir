// RUN: hfusion-opt %s -p hfusion-desugar | filecheck %s

// CHECK-LABEL: @chain
// CHECK-NEXT: %[[N:.*]] = arith.negf %x
// CHECK-NEXT: %[[S:.*]] = arith.addf %[[N]], %x
// CHECK-NEXT: return %[[S]]
func.func @chain(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = scope.scope : () -> tensor<4xf32> {
    %1 = arith.negf %x : tensor<4xf32>
    scope.return %1 : tensor<4xf32>
  }
  cf.br ^sum(%0 : tensor<4xf32>)
^done:
  return %2 : tensor<4xf32>
^sum(%y: tensor<4xf32>):
  %2 = arith.addf %y, %x : tensor<4xf32>
  cf.br ^done
}

// CHECK-LABEL: @rows
// CHECK: scf.for %[[I:.*]] = {{.*}} iter_args(%[[O:.*]] = %t)
// CHECK-NEXT: %[[R:.*]] = tensor.insert_slice %row into %[[O]][%[[I]], 0] [1, 2] [1, 1]
// CHECK-NEXT: scf.yield %[[R]]
func.func @rows(%t: tensor<4x2xf32>, %row: tensor<2xf32>) -> tensor<4x2xf32> {
  %0 = scf.forall (%i) in (4) shared_outs(%o = %t) -> (tensor<4x2xf32>) {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %o[%i, 0] [1, 2] [1, 1] : tensor<2xf32> into tensor<4x2xf32>
    }
  }
  return %0 : tensor<4x2xf32>
}

// CHECK-LABEL: @half
// CHECK: %[[D:.*]] = tensor.dim %x
// CHECK: %[[H:.*]] = arith.divsi %[[D]]
// CHECK-NEXT: return %[[H]]
func.func @half(%x: tensor<?xf32>) -> index {
  %n = symbol.symbolic_int @n {max_val = 64 : i64, min_val = 0 : i64} : index
  symbol.bind_symbolic_shape %x, [%n], affine_map<()[s0] -> (s0 * 2)> : tensor<?xf32>
  return %n : index
}

// CHECK-LABEL: @pointer(%p: memref<?xf32> {hfusion.any_rank})
// CHECK-NEXT: memref.reinterpret_cast %p {{.*}} : memref<?xf32> to
func.func @pointer(%p: memref<*xf32>) -> f32 {
  %0 = memref.reinterpret_cast %p to offset: [0], sizes: [], strides: [] : memref<*xf32> to memref<f32>
  %1 = memref.load %0[] : memref<f32>
  return %1 : f32
}
