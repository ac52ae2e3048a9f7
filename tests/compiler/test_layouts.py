"""Memref arguments are addressed by the strides that their types declare."""

import numpy as np
import pytest

import hfusion_py as hf

BACKENDS = ["numpy", "native", "ascendc-sim", "reference"]


def squares(source, dest):
    return f"""func.func @f(%x: {source}, %y: {dest}) {{
      linalg.mul ins(%x, %x : {source}, {source}) outs(%y : {dest})
      return
    }}"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "layout",
    [
        "strided<[96, 1]>",
        "strided<[96, 1], offset: ?>",
        "affine_map<(i, j) -> (i * 96 + j)>",
    ],
)
def test_rows_with_gaps_are_read_and_written_where_they_lie(backend, layout):
    type = f"memref<?x40xf32, {layout}>"
    program = hf.compile(squares(type, type), backend=backend)
    source = np.arange(5 * 96, dtype=np.float32).reshape(5, 96)
    dest = np.full((5, 96), -1, np.float32)
    for x in source[:, 8:48], source[:, 8:48].copy():
        program(x, dest[:, 3:43])
        assert np.array_equal(dest[:, 3:43], x * x)
        assert (dest[:, :3] == -1).all() and (dest[:, 43:] == -1).all()
    dense = np.zeros((5, 40), np.float32)
    program(x, dense)
    assert np.array_equal(dense, x * x)


def test_the_printed_kernel_and_wrappers_use_the_stride():
    type = "memref<?x4096xf16, strided<[6144, 1]>>"
    files = hf.emit_ascendc(squares(type, "memref<?x4096xf16>"))
    assert "6144" in files["op_kernel/f_custom_kernel.h"]
    assert "Strides[0] = 6144;" in files["op_host/f_custom_plan.h"]
    assert "WithStrides(" in files["direct/f_custom_torch.cpp"]
    assert "IgnoreContiguous" in files["op_host/f_custom.cpp"]
    assert "[6144, 1]" in files["README.md"]


@pytest.mark.parametrize("backend", BACKENDS[:3])
def test_a_view_that_cuts_across_the_rows(backend):
    type = "memref<4x6xf32, strided<[1, 5]>>"
    text = f"""func.func @f(%x: {type}) -> tensor<20xf32> {{
      %t = bufferization.to_tensor %x : {type}
      %flat = tensor.collapse_shape %t [[0, 1]] : tensor<4x6xf32> into tensor<24xf32>
      %part = tensor.extract_slice %flat[1] [20] [1] : tensor<24xf32> to tensor<20xf32>
      linalg.add ins(%x, %x : {type}, {type}) outs(%x : {type})
      return %part : tensor<20xf32>
    }}"""
    memory = np.arange(30, dtype=np.float32).reshape(6, 5)
    x, before = memory.T[:4], memory.T[:4].copy()
    assert np.array_equal(hf.compile(text, backend=backend)(x), before.ravel()[1:21])
    assert np.array_equal(x, 2 * before) and memory[:, 4].tolist() == [4, 9, 14, 19, 24, 29]


def test_a_size_that_would_overlap_is_refused():
    type = "memref<?x?xf32, strided<[8, 1]>>"
    with pytest.raises(hf.HFusionError, match="would overlap"):
        hf.compile(squares(type, type))(*np.ones((2, 3, 9), np.float32))
    assert "would overlap" in hf.emit_ascendc(squares(type, type))["op_host/f_custom_plan.h"]


@pytest.mark.parametrize("layout", ["strided<[0, 1]>", "strided<[-4, 1], offset: 8>"])
def test_a_layout_that_cannot_be_addressed_runs_but_is_not_printed(layout):
    text = squares(f"memref<3x4xf32, {layout}>", "memref<3x4xf32>")
    x, y = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    hf.compile(text)(x, y)
    assert np.array_equal(y, x * x)
    with pytest.raises(hf.HFusionError, match="cannot address x") as caught:
        hf.emit_ascendc(text)
    assert caught.value.location.line == 1
