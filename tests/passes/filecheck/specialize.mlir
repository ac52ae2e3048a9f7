// RUN: hfusion-opt %s -p 'hfusion-to-vec,vec-specialize{size=200 vector-bits=512}' | filecheck %s
// RUN: hfusion-opt %s -p 'hfusion-to-vec,vec-native-variant{size=200 vector-bits=512}' | filecheck %s
// RUN: hfusion-opt %s -p 'hfusion-to-vec,vec-specialize{size=100000 vector-bits=256}' | filecheck %s --check-prefix LONG

// Short rows run the resident kernel in batches, and compute each exponential once.
// CHECK:      cpu.variant <lanes = 16, batches_rows> {
// CHECK-NEXT:   vec.kernel @softmax_0.0(
// CHECK:          [[E:%\w+]] = vec.map exp
// CHECK-NEXT:     cpu.spill([[E]]) {scratch = 0 : i64}
// CHECK-NOT:      vec.map exp
// CHECK:          cpu.reload() {scratch = 0 : i64}
// CHECK:      native_variant = @softmax_0.0
// CHECK-SAME:   #cpu.scratch<slots = 1,
// CHECK-SAME:   extents = [8, 200]

// A few long rows run the online kernel, and threads share each row.
// LONG:      cpu.variant <lanes = 32, {{.*}}split, in_scratch, long_sums> {
// LONG-NEXT:   vec.kernel @softmax_0_streamed.0(
// LONG:          vec.exp_sum
// LONG:      native_variant = @softmax_0_streamed.0
// LONG-SAME:   tiles = 8, pieces = 4,
func.func @softmax(%x: tensor<8x?xf32>) -> tensor<8x?xf32> {
  %y = linalg.softmax dimension(1) ins(%x : tensor<8x?xf32>) outs(%x : tensor<8x?xf32>) -> tensor<8x?xf32>
  return %y : tensor<8x?xf32>
}

// Data that is larger than the cache is prefetched, and stored past it.
// CHECK:      cpu.variant <lanes = 64, streaming, stretches = 4> {
// CHECK-NEXT:   vec.kernel @large_0.1(
// CHECK-NEXT:     cpu.prefetch ahead(
// CHECK:          {cpu.path = #cpu.path<nontemporal>}
func.func @large(%x: tensor<16777216xf32>) -> tensor<16777216xf32> {
  %y = arith.addf %x, %x : tensor<16777216xf32>
  return %y : tensor<16777216xf32>
}

// CHECK:      vec.kernel @transposed_0.2(
// CHECK:        {cpu.path = #cpu.path<transposed>}
// CHECK:      #cpu.scratch<blocks = 1, block_rows = 128, block_columns = 300,
func.func @transposed(%x: tensor<300x300xf32>) -> tensor<300x300xf32> {
  %y = linalg.transpose ins(%x : tensor<300x300xf32>) outs(%x : tensor<300x300xf32>) permutation = [1, 0]
  return %y : tensor<300x300xf32>
}
