// RUN: hfusion-opt %s -p hfusion-import-triton | filecheck %s

func.func private @triton_cumsum_0(tensor<4xf32>, i32, i1) -> tensor<4xf32>

// CHECK-LABEL: @kernel
// CHECK: hfusion.cumsum %x
// CHECK: tile.atomic "add" %{{.*}} : tensor<4xf32> into %total
// CHECK-NEXT: return
#same = affine_map<(i) -> (i)>
func.func @kernel(%x: tensor<4xf32>, %total: memref<4xf32>) attributes {global_kernel = "local"} {
  %axis = arith.constant 0 : i32
  %false = arith.constant false
  %sums = call @triton_cumsum_0(%x, %axis, %false) : (tensor<4xf32>, i32, i1) -> tensor<4xf32>
  %value = bufferization.to_memref %sums : memref<4xf32>
  linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}
      ins(%total, %value : memref<4xf32>, memref<4xf32>) outs(%total : memref<4xf32>)
      attrs = {GenericAtomicRMW = "fadd"} {
  ^bb0(%old: f32, %given: f32, %unused: f32):
    %new = arith.addf %old, %given : f32
    linalg.yield %new : f32
  }
  return
}
