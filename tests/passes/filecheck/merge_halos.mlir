// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-merge-halos | filecheck %s

// Two windows are within eight rows of each other. The third has a transfer of its own.
// CHECK-DAG: vec.tap(%x) at 0 strides [64, 1] {halo = 0 : i64, place = array<i64: 0, 3, 0, 2>
// CHECK-DAG: vec.tap(%x) at 129 strides [64, 1] {halo = 0 : i64, place = array<i64: 2, 3, 1, 2>
// CHECK-DAG: vec.load(%x) at 1280 strides [64, 1] : !vec.tile
func.func @f(%x: tensor<50x64xf32>) -> tensor<30x60xf32> {
  %a = tensor.extract_slice %x[0, 0] [30, 60] [1, 1] : tensor<50x64xf32> to tensor<30x60xf32>
  %b = tensor.extract_slice %x[2, 1] [30, 60] [1, 1] : tensor<50x64xf32> to tensor<30x60xf32>
  %c = tensor.extract_slice %x[20, 0] [30, 60] [1, 1] : tensor<50x64xf32> to tensor<30x60xf32>
  %ab = arith.addf %a, %b : tensor<30x60xf32>
  %y = arith.addf %ab, %c : tensor<30x60xf32>
  return %y : tensor<30x60xf32>
}

// The taps of a window are a loop, and its padding goes into the patch.
// CHECK: sizes [3, 1, 2048] reduced [0]
// CHECK: vec.tap(%y, %{{.*}}) {{.*}} {fill = 4286578688 : i64, halo = 0 : i64, ways = array<i64: 3, 0, 3>}
// CHECK-NOT: select
func.func @pool(%y: tensor<4096xf32>, %start: tensor<2048xf32>) -> tensor<2048xf32> {
  %low = arith.constant 0xFF800000 : f32
  %padded = tensor.pad %y low[1] high[0] {
  ^bb0(%i: index):
    tensor.yield %low : f32
  } : tensor<4096xf32> to tensor<4097xf32>
  %taps = hfusion.view %padded offsets [0] sizes [2048, 3] strides [[2, 1]] : tensor<4097xf32> to tensor<2048x3xf32>
  %max = linalg.reduce { arith.maximumf } ins(%taps : tensor<2048x3xf32>) outs(%start : tensor<2048xf32>) dimensions = [1]
  return %max : tensor<2048xf32>
}
