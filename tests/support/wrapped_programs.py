"""Programs whose names and signatures strain the printed wrappers."""

AWKWARD = """
func.func @"1 odd*/name\\0A#error"(%float: tensor<?x3xbf16>, %in: memref<3xi64>, %tiling: f16, %a.b: i1,
    %a_b: index, %s: tensor<f32>) -> (tensor<f32>, tensor<f16>, index) {
  %c = arith.constant dense<[1, 2, 3]> : tensor<3xi64>
  %t = bufferization.to_tensor %in restrict : memref<3xi64>
  %u = arith.xori %t, %c : tensor<3xi64>
  bufferization.materialize_in_destination %u in writable %in : (tensor<3xi64>, memref<3xi64>) -> ()
  %x = arith.extf %float : tensor<?x3xbf16> to tensor<?x3xf32>
  %e = tensor.empty() : tensor<3xf32>
  %r = linalg.reduce { arith.addf } ins(%x : tensor<?x3xf32>) outs(%e : tensor<3xf32>) dimensions = [0]
  %m = linalg.reduce { arith.maximumf } ins(%r : tensor<3xf32>) outs(%s : tensor<f32>) dimensions = [0]
  %h = tensor.empty() : tensor<f16>
  %f = linalg.fill ins(%tiling : f16) outs(%h : tensor<f16>) -> tensor<f16>
  return %m, %f, %a_b : tensor<f32>, tensor<f16>, index
}"""  # noqa: E501
NO_ARGUMENTS = """
func.func @int() -> tensor<4xi1> {
  %c = arith.constant dense<true> : tensor<4xi1>
  return %c : tensor<4xi1>
}"""

STRIDED = """
!rows = memref<?x?xf32, strided<[96, 1]>>
func.func @strided(%x: !rows, %y: !rows) {
  linalg.exp ins(%x : !rows) outs(%y : !rows)
  return
}"""


WRAPPED = {"awkward": AWKWARD, "no arguments": NO_ARGUMENTS, "strided": STRIDED}
WRAPPED |= {name: NO_ARGUMENTS.replace("int", name) for name in ("on_tensors", "plan", "launch")}


def write_files(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")
