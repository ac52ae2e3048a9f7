// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-to-ascend | filecheck %s

// The columns go outermost, so that a core loads the bias again only when they change. What is
// read once bypasses L2 in a large call. No barrier is there yet.
// CHECK-LABEL: ascend.device @biased
// CHECK:      ascend.bypass_l2(%x) above
// CHECK:      %xQueue = ascend.queue in
// CHECK:      ascend.tiles [1, 0] {
// CHECK-NEXT:   ascend.if first_tile given [0] {
// CHECK-NEXT:     ascend.stage "CopyInShared" {
// CHECK:            ascend.load(%biasLocal, %bias) at 0 strides [0, 1]
// CHECK:        ascend.stage "CopyIn" {
// CHECK-NEXT:     %[[X:.*]] = ascend.alloc(%xQueue)
// CHECK-NEXT:     ascend.load(%[[X]], %x) at 0 strides [64, 1]
// CHECK-NEXT:     ascend.enqueue(%[[X]])
// CHECK-NOT:    ascend.barrier
// CHECK:          ascend.call "add f32 strided"
func.func @biased(%x: tensor<?x64xf32>, %bias: tensor<64xf32>) -> tensor<?x64xf32> {
  %b = linalg.broadcast ins(%bias : tensor<64xf32>) outs(%x : tensor<?x64xf32>) dimensions = [0]
  %y = arith.addf %x, %b : tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}

// The cores share one long sum. The first phase saves each part's total, and the second joins them.
// CHECK-LABEL: ascend.device @total
// CHECK:      ascend.tiling {{.*}} phases 2
// CHECK:      ascend.if until_phase given [0] {
// CHECK-NEXT:   ascend.steps {
// CHECK:      ascend.if split {
// CHECK-NEXT:   ascend.if in_phase given [0] {
// CHECK:          ascend.save_part
// CHECK:          ascend.next_tile
// CHECK:        ascend.each_part
// CHECK-NEXT:     ascend.call {{.*}} part join
func.func @total(%x: tensor<1000000xf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<1000000xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  return %sum : tensor<f32>
}
