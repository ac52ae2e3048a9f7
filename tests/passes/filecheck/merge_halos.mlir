// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-merge-halos | filecheck %s

// Two windows are within eight rows of each other. The third has a transfer of its own.
// CHECK-DAG: vec.load(%x) at 0 strides [64, 1] {rows_below = 0 : i64}
// CHECK-DAG: vec.load(%x) at 128 strides [64, 1] {rows_below = 2 : i64}
// CHECK-DAG: vec.load(%x) at 1280 strides [64, 1] : !vec.tile
func.func @f(%x: tensor<50x64xf32>) -> tensor<30x60xf32> {
  %a = tensor.extract_slice %x[0, 0] [30, 60] [1, 1] : tensor<50x64xf32> to tensor<30x60xf32>
  %b = tensor.extract_slice %x[2, 0] [30, 60] [1, 1] : tensor<50x64xf32> to tensor<30x60xf32>
  %c = tensor.extract_slice %x[20, 0] [30, 60] [1, 1] : tensor<50x64xf32> to tensor<30x60xf32>
  %ab = arith.addf %a, %b : tensor<30x60xf32>
  %y = arith.addf %ab, %c : tensor<30x60xf32>
  return %y : tensor<30x60xf32>
}
