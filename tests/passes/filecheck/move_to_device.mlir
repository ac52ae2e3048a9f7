// RUN: hfusion-opt %s --target ascend910b -p hfusion-move-to-device | filecheck %s
// RUN: hfusion-opt %s -p hfusion-move-to-device | filecheck %s --check-prefix=CPU

// CHECK-LABEL: @window
// CHECK:         hfusion.arange
// CHECK:         hfusion.gather
// CPU-LABEL:   @window
// CPU-NOT:       hfusion.gather
// CPU:           tensor.extract_slice %x[%start]
func.func @window(%x: tensor<64xf32>, %at: tensor<i64>) -> tensor<8xf32> {
  %wide = tensor.extract %at[] : tensor<i64>
  %start = arith.index_cast %wide : i64 to index
  %r = tensor.extract_slice %x[%start] [8] [1] : tensor<64xf32> to tensor<8xf32>
  return %r : tensor<8xf32>
}
