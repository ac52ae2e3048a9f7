// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-place-operands | filecheck %s

// Elements that lie close are loaded with those between them.
// CHECK-LABEL: vec.kernel @strided_0
// CHECK:      vec.load({{.*}} : !vec.tile<f32, full, interleaved>
// CHECK-NEXT: vec.copy({{.*}} : !vec.tile<f32, full>
func.func @strided(%x: tensor<64xf32>) -> tensor<32xf32> {
  %y = tensor.extract_slice %x[0] [32] [2] : tensor<64xf32> to tensor<32xf32>
  return %y : tensor<32xf32>
}

// A constant on the left becomes the call's scalar, and a row's value fills a block.
// CHECK-LABEL: vec.kernel @scaled_0
// CHECK:      %[[TWO:.*]] = vec.constant "2.0"
// CHECK:      %[[TWICE:.*]] = vec.map mul(%{{.*}}, %[[TWO]])
// CHECK:      %[[BLOCKS:.*]] = vec.copy({{.*}} : !vec.tile<f32, row, blocks>
// CHECK-NEXT: vec.map sub(%[[TWICE]], %[[BLOCKS]])
func.func @scaled(%x: tensor<8x64xf32>, %top: tensor<8xf32>) -> tensor<8x64xf32> {
  %two = arith.constant dense<2.0> : tensor<8x64xf32>
  %twice = arith.mulf %two, %x : tensor<8x64xf32>
  %tops = linalg.broadcast ins(%top : tensor<8xf32>) outs(%x : tensor<8x64xf32>) dimensions = [1]
  %y = arith.subf %twice, %tops : tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}
