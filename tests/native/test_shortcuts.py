"""Kernels in which a backend's shortcut for a load or a store must not be taken."""

import numpy as np
import pytest
from support.vec_programs import tile

import hfusion_py as hf

each_backend = pytest.mark.parametrize("backend", ["native", "numpy"])


@each_backend
def test_a_masked_gather_of_one_address_gives_zero_where_it_is_off(backend):
    text = f"""module attributes {{vec.lowered}} {{
      vec.kernel @k(%x: !vec.buffer<f32>, %y: !vec.buffer<f32>) sizes [1, 20] {{
        %i = vec.iota() at -3 strides [0, 1] : {tile("i64", "column")}
        %v = vec.gather(%x, %i) at 0 strides [0, 0] lookups [0, 9] : {tile("f32", "column")}
        vec.store(%v, %y) at 0 strides [20, 1]
      }}
      func.func @f(%x: tensor<1xf32>) -> tensor<20xf32> {{
        %y = vec.alloc [20] : tensor<20xf32>
        vec.launch @k(%x, %y)
        return %y : tensor<20xf32>
      }}
    }}"""
    got = hf.compile(text, backend=backend)(np.ones(1, "f4"))
    assert got.tolist() == [0] * 3 + [1] * 9 + [0] * 8


@each_backend
def test_the_last_store_of_a_transposing_scatter_wins(backend):
    text = f"""module attributes {{vec.lowered}} {{
      vec.kernel @k(%at: !vec.buffer<i32>, %x: !vec.buffer<f32>, %y: !vec.buffer<f32>)
          sizes [600, 700] {{
        %i = vec.load(%at) at 0 strides [700, 1] : {tile("i32")}
        %v = vec.load(%x) at 0 strides [1, 600] : {tile("f32")}
        vec.scatter(%v, %y, %i) at 0 strides [0, 0] lookups [1, 9000]
      }}
      func.func @f(%at: tensor<600x700xi32>, %x: tensor<700x600xf32>) -> tensor<9000xf32> {{
        %y = vec.alloc [9000] : tensor<9000xf32>
        vec.launch @k(%at, %x, %y)
        return %y : tensor<9000xf32>
      }}
    }}"""
    rng, want = np.random.default_rng(0), np.zeros(9000, "f4")
    at, x = rng.integers(0, 9000, (600, 700), "i4"), rng.random((700, 600), "f4")
    want[at] = x.T
    assert np.array_equal(hf.compile(text, backend=backend)(at, x), want)


def test_a_transposed_view_that_moves_along_an_outer_reduced_axis():
    def loads(x, y, at):
        both = x.swapaxes(1, 2) + y
        return both.max(0), both

    def stores(x, y, at):
        picked = x[at, :, np.arange(24, like=x)]
        return picked.min(0), picked * 2

    rng = np.random.default_rng(0)
    x, y = rng.random((5, 40, 24), np.float32), rng.random((5, 24, 40), np.float32)
    at = np.array([[4], [0], [2]])
    for function in loads, stores:
        ours = hf.jit(function, backend="native")(x, y, at)
        for got, wanted in zip(ours, function(x, y, at), strict=True):
            np.testing.assert_array_equal(got, wanted)
