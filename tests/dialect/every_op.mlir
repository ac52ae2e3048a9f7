module attributes {dlti.target_system_spec = #dlti.target_system_spec<"NPU" : #hacc.target_device_spec<#dlti.dl_entry<"UB_SIZE", 1572864 : i32>>>, hacc.target = #hacc.target<"Ascend910B4">} {
  func.func private @outside(f32 {hacc.arg_type = #hacc.arg_type<input>}) -> f32
  func.func @elementwise(%x: tensor<4xf32>, %n: tensor<4xi32>, %k: tensor<4xi1>, %s: f32) -> (tensor<4xf32> {my.kept}) attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>, hfusion.fusion_kind = #hfusion.fusion_kind<PURE_ELEMWISE>} {
    %0 = hfusion.load ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
    %1 = hfusion.store {atomic_kind = #hfusion.atomic_kind<add>} ins(%0 : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
    %2 = hfusion.elemwise_unary {cast = #hfusion.type_fn<cast_unsigned>, fun = #hfusion.unary_fn<relu>} ins(%n : tensor<4xi32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
    %3 = hfusion.elemwise_binary {fun = #hfusion.binary_fn<maxf>, note} ins(%x, %s : tensor<4xf32>, f32) outs(%x : tensor<4xf32>) -> tensor<4xf32>
    %4 = hfusion.compare {compare_fn = #hfusion.compare_fn<vult>} ins(%n, %n : tensor<4xi32>, tensor<4xi32>) outs(%k : tensor<4xi1>) -> tensor<4xi1>
    %5 = hfusion.select ins(%k, %s, %x : tensor<4xi1>, f32, tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
    %6 = hfusion.cast {enable_overflow = false, round_mode = #hfusion.round_mode<floor>} ins(%x : tensor<4xf32>) outs(%n : tensor<4xi32>) -> tensor<4xi32>
    annotation.mark %6 {overflow_mode = "saturate"} : tensor<4xi32>
    annotation.mark %x keys = ["pad_const"] values = [%s : f32] : tensor<4xf32>
    %7 = hfusion.bitcast ins(%x : tensor<4xf32>) outs(%n : tensor<4xi32>) -> tensor<4xi32>
    %8 = hfusion.isinf %x : tensor<4xf32> -> tensor<4xi1>
    %9 = linalg.elemwise_unary ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
    %10 = linalg.max ins(%n, %n : tensor<4xi32>, tensor<4xi32>) outs(%n : tensor<4xi32>) -> tensor<4xi32>
    %11 = linalg.fill ins(%s : f32) outs(%x : tensor<4xf32>) -> tensor<4xf32>
    %12 = linalg.copy ins(%k : tensor<4xi1>) outs(%n : tensor<4xi32>) -> tensor<4xi32>
    %13 = arith.addi %n, %n overflow<nsw> {note} : tensor<4xi32>
    %14 = arith.cmpf olt, %s, %s fastmath<nnan,ninf> : f32
    %15 = arith.truncf %x downward : tensor<4xf32> to tensor<4xf16>
    %16 = arith.select %k, %x, %x : tensor<4xi1>, tensor<4xf32>
    %17 = arith.select %14, %x, %x : tensor<4xf32>
    %18 = math.fpowi %x, %n : tensor<4xf32>, tensor<4xi32>
    %19 = arith.constant {note} dense<[0.000000e+00, -0.000000e+00]> : tensor<2xf32>
    %20 = call @outside(%s) : (f32) -> f32
    return %5 : tensor<4xf32>
  }
  func.func @shapes(%a: tensor<4x8xf32>, %v: tensor<4xf32>, %n: tensor<4xi32>, %i: index, %s: f32) {
    %0 = tensor.empty(%i) : tensor<?x8xf32>
    %1 = linalg.broadcast ins(%v : tensor<4xf32>) outs(%a : tensor<4x8xf32>) dimensions = [1] {note}
    %2 = linalg.transpose ins(%a : tensor<4x8xf32>) outs(%a : tensor<4x8xf32>) permutation = [0, 1]
    %3 = linalg.reduce { arith.maximumf } ins(%a : tensor<4x8xf32>) outs(%v : tensor<4xf32>) dimensions = [1]
    %4 = linalg.reduce ins(%a : tensor<4x8xf32>) outs(%v : tensor<4xf32>) dimensions = [1]
      (%in: f32, %sum: f32) {
        %5 = arith.addf %in, %sum : f32
        linalg.yield %5 : f32
      }
    %6 = linalg.map { func.call {callee = @outside} } ins(%v : tensor<4xf32>) outs(%v : tensor<4xf32>)
    %7 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} outs(%n : tensor<4xi32>) attrs = {note} {
    ^bb0(%out: i32):
      %8 = linalg.index 0 : index
      %9 = arith.index_cast %8 : index to i32
      linalg.yield %9 : i32
    } -> tensor<4xi32>
    %10 = hfusion.arange offset[%i] strides[%i] outs(%n : tensor<4xi32>) -> tensor<4xi32>
    %11 = tensor.expand_shape %0 [[0], [1, 2]] output_shape [%i, 2, 4] : tensor<?x8xf32> into tensor<?x2x4xf32>
    %12 = tensor.collapse_shape %a [[0, 1]] : tensor<4x8xf32> into tensor<32xf32>
    %13 = tensor.extract_slice %a[%i, 0] [1, 4] [1, 2] : tensor<4x8xf32> to tensor<4xf32>
    %14 = tensor.insert_slice %v into %a[0, %i] [4, 1] [1, 1] : tensor<4xf32> into tensor<4x8xf32>
    %15 = tensor.concat dim(0) %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
    %16 = tensor.pad %v nofold low[1] high[%i] {
    ^bb0(%at: index):
      tensor.yield %s : f32
    } : tensor<4xf32> to tensor<?xf32>
    %17 = tensor.from_elements %i : tensor<1xindex>
    %18 = tensor.reshape %a(%17) : (tensor<4x8xf32>, tensor<1xindex>) -> tensor<32xf32>
    %19 = tensor.dim %a, %i : tensor<4x8xf32>
    %20 = tensor.splat %s[%i] : tensor<?xf32>
    %21 = tensor.cast %v : tensor<4xf32> to tensor<?xf32>
    %22 = tensor.extract %v[%i] : tensor<4xf32>
    %23 = tensor.insert %s into %v[%i] : tensor<4xf32>
    %24 = affine.apply affine_map<(d0)[s0] -> (s0)>(%i)[%i]
    %25 = affine.min affine_map<(d0) -> (d0, 3)>(%i)
    return
  }
  func.func @memory(%m: memref<?xf32, #hivm.address_space<gm>>, %i: index, %n: i32, %c: i1, %s: f32) {
    %0 = memref.alloc() {alignment = 64 : i64} : memref<4x8xf32>
    %1 = memref.reinterpret_cast %m to offset: [%i], sizes: [4, 8], strides: [8, 1] : memref<?xf32, #hivm.address_space<gm>> to memref<4x8xf32, strided<[8, 1], offset: ?>, #hivm.address_space<gm>>
    memref.copy %1, %0 : memref<4x8xf32, strided<[8, 1], offset: ?>, #hivm.address_space<gm>> to memref<4x8xf32>
    %2 = memref.collapse_shape %0 [[0, 1]] : memref<4x8xf32> into memref<32xf32>
    %3 = memref.subview %2[0] [%i] [1] : memref<32xf32> to memref<?xf32, strided<[1]>>
    %4 = memref.cast %2 : memref<32xf32> to memref<?xf32>
    %5 = memref.load %2[%i] : memref<32xf32>
    memref.store %5, %2[%i] : memref<32xf32>
    %6 = bufferization.to_tensor %2 restrict writable : memref<32xf32>
    %7 = bufferization.to_memref %6 read_only : memref<32xf32>
    %8 = bufferization.alloc_tensor(%i) : tensor<?xf32>
    bufferization.materialize_in_destination %6 in writable %2 : (tensor<32xf32>, memref<32xf32>) -> ()
    %9 = scf.for %j = %n to %n step %n iter_args(%carried = %s) -> (f32) : i32 {
      scf.if %c {
        linalg.fill ins(%carried : f32) outs(%2 : memref<32xf32>)
      } {hivm.unlikely_condition}
      scf.yield %carried : f32
    }
    memref.dealloc %0 : memref<4x8xf32>
    return
  }
}
