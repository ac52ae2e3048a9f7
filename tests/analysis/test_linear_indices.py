"""An index that is linear in a loop becomes a slice, but only if its arithmetic cannot wrap."""

import numpy as np
import pytest
from support.like_numpy import BACKENDS

import hfusion_py as hf

EVERY_256TH = """
func.func @f(%table: tensor<1024xf32>) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  %sixteen = arith.constant 16 : TYPE
  %found = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%empty : tensor<4xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %narrow = arith.index_cast %i : index to TYPE
    %once = arith.muli %narrow, %sixteen : TYPE
    %twice = arith.muli %once, %sixteen : TYPE
    %at = arith.index_cast %twice : TYPE to index
    %element = tensor.extract %table[%at] : tensor<1024xf32>
    linalg.yield %element : f32
  } -> tensor<4xf32>
  return %found : tensor<4xf32>
}
"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("type", "expected"), [("i32", [0, 256, 512, 768]), ("i8", [0, 0, 0, 0])])
def test_an_index_wraps_in_its_own_type(type, expected, backend):
    program = hf.compile(EVERY_256TH.replace("TYPE", type), backend=backend)
    assert program(np.arange(1024, dtype=np.float32)).tolist() == expected


def test_an_index_that_cannot_wrap_needs_no_gather():
    converted = hf.run_passes(hf.parse(EVERY_256TH.replace("TYPE", "i32")), "hfusion-convert")
    assert "gather" not in hf.to_text(converted)
