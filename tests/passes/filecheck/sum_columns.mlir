// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-sum-columns | filecheck %s

// The kernel reduces rows, so it sums the columns on the side.
// CHECK: vec.reduce maxf
// CHECK: vec.scatter add({{.*}} strides [0, 1] {{.*}}summed_in_ub
func.func @f(%x: tensor<900x64xf32>, %start: tensor<900xf32>) -> (tensor<900x64xf32>, tensor<64xf32>) {
  %top = linalg.reduce { arith.maximumf } ins(%x : tensor<900x64xf32>) outs(%start : tensor<900xf32>) dimensions = [1]
  %tops = linalg.broadcast ins(%top : tensor<900xf32>) outs(%x : tensor<900x64xf32>) dimensions = [1]
  %y = arith.subf %x, %tops : tensor<900x64xf32>
  %zeros = arith.constant dense<0.0> : tensor<64xf32>
  %sums = linalg.reduce { arith.addf } ins(%y : tensor<900x64xf32>) outs(%zeros : tensor<64xf32>) dimensions = [0]
  return %y, %sums : tensor<900x64xf32>, tensor<64xf32>
}
