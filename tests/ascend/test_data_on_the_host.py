"""What the CPU's host does with the elements of a tensor, kernels do on Ascend."""

import numpy as np
import pytest
from support.programs_in_text import returning

import hfusion_py as hf

M, ROWS = "tensor<6x40xf32>", "tensor<2x40xf32>"
X = np.arange(240, dtype=np.float32).reshape(6, 40)
AT = """%n = tensor.extract %at[] : tensor<i32>
  %given = arith.index_cast %n : i32 to index
  %i = affine.max affine_map<(i) -> (i, 0)>(%given)
"""


def test_slices_at_an_offset_that_comes_from_data():
    body = f"""{AT}%rows = tensor.extract_slice %x[%i, 0] [2, 40] [1, 1] : {M} to {ROWS}
      %new = arith.negf %rows : {ROWS}
      %r = tensor.insert_slice %new into %x[%i, 0] [2, 40] [1, 1] : {ROWS} into {M}"""
    program = hf.compile(returning(f"%x: {M}, %at: tensor<i32>", body, M), backend="ascendc-sim")
    for at, rows in (3, [3, 4]), (-2, [0, 1]):
        expected = X.copy()
        expected[rows] *= -1
        np.testing.assert_array_equal(program(X, np.array(at, np.int32)), expected)
    with pytest.raises(hf.HFusionError, match="index 6 is out of bounds"):
        program(X, np.array(5, np.int32))


@pytest.mark.parametrize("backend", ["numpy", "ascendc-sim"])
def test_an_assertion_on_elements(backend):
    body = f"""%zero = arith.constant 0.0 : f32
      %r = linalg.map ins(%x : {M}) outs(%x : {M}) (%a: f32) {{
        %ok = arith.cmpf one, %a, %zero : f32
        cf.assert %ok, "100% of the elements \\22must\\22 not be zero"
        %b = arith.divf %a, %a : f32
        linalg.yield %b : f32
      }}"""
    program = hf.compile(returning(f"%x: {M}", body, M), backend=backend, target="ascend910b")
    assert (program(X + 1) == 1).all()
    with pytest.raises(hf.HFusionError, match=r':5:.*100% of the elements "must" not be zero'):
        program(X - 77)
