// RUN: hfusion-opt %s --target ascend910b -p hfusion-to-vec,vec-outline-routines | filecheck %s

// Only the call knows whether a row fits UB, so the host chooses. The rows are in memory already,
// and the kernel after the routine walks only the eight that are kept.
// CHECK: vec.kernel @top_0_sort({{.*}}routine
// CHECK: vec.sort "descending value"
// CHECK: vec.kernel @top_0_after({{.*}} sizes [?, 8] {
// CHECK: vec.map exp
// CHECK: func.func @top
// CHECK: %[[FITS:.*]] = arith.cmpi ult
// CHECK: vec.launch @top_0_sort({{.*}}) unless %[[FITS]]
// CHECK: vec.launch @top_0_after({{.*}}) unless %[[FITS]]
// CHECK: vec.launch @top_0({{.*}}) if %[[FITS]]
func.func @top(%x: tensor<?x?xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
  %sorted = hfusion.sort ins(%x : tensor<?x?xf32>) descending = true sort_axis = 1 -> tensor<?x?xf32>
  %best = tensor.extract_slice %sorted[0, 0] [%rows, 8] [1, 1] : tensor<?x?xf32> to tensor<?x8xf32>
  %y = math.exp %best : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// The updates are computed, so their kernel stores them. The indices are read where they are.
// CHECK: vec.kernel @put_1_scatter({{.*}}routine
// CHECK: vec.index error
// CHECK: vec.scatter add
// CHECK: vec.kernel @put_1(
// CHECK-NOT: vec.index
// CHECK: vec.map exp
// CHECK-NEXT: vec.store
func.func @put(%to: tensor<900xf32>, %at: tensor<500xi32>, %x: tensor<500xf32>) -> tensor<900xf32> {
  %e = math.exp %x : tensor<500xf32>
  %y = hfusion.scatter {atomic_kind = #hfusion.atomic_kind<add>} ins(%e, %at : tensor<500xf32>, tensor<500xi32>) outs(%to : tensor<900xf32>) axis = 0 -> tensor<900xf32>
  return %y : tensor<900xf32>
}
