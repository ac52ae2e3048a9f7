"""Matmuls, against `np.einsum`."""

import tracemalloc

import numpy as np
import pytest
from support.programs_in_text import returning
from support.stages import assert_refused, names_after

import hfusion_py as hf

SIZES = {"b": 2, "m": 3, "n": 4, "k": 5, "j": 2}
BACKENDS = ["reference", "numpy"]


def contract(*operands, loops="bmnkj"):
    used = ", ".join(loop for loop in loops if loop in "".join(operands))
    maps = ", ".join(f"affine_map<({used}) -> ({', '.join(own)})>" for own in operands)
    return f"contract indexing_maps = [{maps}]", "{},{}->{}".format(*operands)


def program(op, *types):
    body = f"""%r = linalg.{op} ins(%a, %b : {types[0]}, {types[1]}) outs(%c : {types[2]})
      -> {types[2]}"""
    return returning(f"%a: {types[0]}, %b: {types[1]}, %c: {types[2]}", body, types[2])


@pytest.mark.parametrize(
    ("op", "subscripts"),
    [
        ("matmul", "mk,kn->mn"),
        ("matmul_transpose_a", "km,kn->mn"),
        ("matmul_transpose_b", "mk,nk->mn"),
        ("batch_matmul", "bmk,bkn->bmn"),
        ("batch_matmul_transpose_a", "bkm,bkn->bmn"),
        ("batch_matmul_transpose_b", "bmk,bnk->bmn"),
        ("batch_reduce_matmul", "bmk,bkn->mn"),
        ("matvec", "mk,k->m"),
        ("vecmat", "k,kn->n"),
        ("batch_matvec", "bmk,bk->bm"),
        ("batch_vecmat", "bk,bkn->bn"),
        ("dot", "k,k->"),
        contract("bmk", "kn", "bmn"),
        contract("kmj", "jbnk", "nbm"),
        contract("mkb", "nk", "mnb"),
    ],
)
def test_each_op_adds_to_its_outs(op, subscripts):
    operands, rng = subscripts.replace("->", ",").split(","), np.random.default_rng(0)
    text = program(op, *(f"tensor<{'?x' * len(own)}f32>" for own in operands))
    programs = [hf.compile(text, backend=backend) for backend in BACKENDS]
    for sizes in SIZES, SIZES | {"k": 0}, SIZES | {"m": 0}:
        a, b, c = (rng.integers(-9, 9, [sizes[n] for n in own]).astype("f4") for own in operands)
        for compiled in programs:
            np.testing.assert_array_equal(compiled(a, b, c), c + np.einsum(subscripts, a, b))


@pytest.mark.parametrize("backend", BACKENDS)
def test_types(backend):
    def dot(op, a, b, c):
        names = [f"{x.dtype.kind}{8 * x.itemsize}" for x in (a, b, c)]
        types = f"tensor<?x{names[0]}>", f"tensor<?x{names[1]}>", f"tensor<{names[2]}>"
        return hf.compile(program(op, *types), backend=backend)(a, b, np.asarray(c))

    bytes_, large = np.int8([-1, -128]), np.int64([2**62 + 1, 3])
    assert dot("dot", bytes_, bytes_, np.int32(0)) == 1 + 128**2
    assert (
        dot("dot {cast = #linalg.type_fn<cast_unsigned>}", bytes_, bytes_, np.int32(0))
        == 255**2 + 128**2
    )
    assert dot("dot", bytes_, bytes_, np.int8(5)) == 6
    assert dot("dot", large, large, np.int64(0)) == 10 - 2**63
    ones = np.ones(2051, np.float16)  # in f16 the sum would stop at 2048
    assert dot("dot", ones, ones, np.float16(-1)) == 2050


def test_sizes_that_differ_are_refused():
    with pytest.raises(hf.HFusionError, match="left input is 3, but dimension 0 of the right"):
        hf.parse(program("matmul", "tensor<2x3xf32>", "tensor<4x5xf32>", "tensor<2x5xf32>"))
    text, x = program("matmul", *["tensor<?x?xf32>"] * 3), np.ones((2, 3), "f4")
    assert_refused(text, [x, x, x], 2, "sizes disagree")
    with pytest.raises(hf.HFusionError, match=r":2:.*differ"):
        hf.compile(text)(x, x, x)


LINEAR = returning(
    "%x: tensor<4x64x512xf32>, %w: tensor<512x512xf32>",
    """%rows = tensor.collapse_shape %x [[0, 1], [2]]
      : tensor<4x64x512xf32> into tensor<256x512xf32>
    %t = linalg.transpose ins(%w : tensor<512x512xf32>) outs(%w : tensor<512x512xf32>)
      permutation = [1, 0]
    %zero = arith.constant dense<0.0> : tensor<256x512xf32>
    %y = linalg.matmul ins(%rows, %t : tensor<256x512xf32>, tensor<512x512xf32>)
      outs(%zero : tensor<256x512xf32>) -> tensor<256x512xf32>
    %r = tensor.expand_shape %y [[0, 1], [2]] output_shape [4, 64, 512]
      : tensor<256x512xf32> into tensor<4x64x512xf32>""",
    "tensor<4x64x512xf32>",
)


def test_views_around_a_matmul_copy_nothing():
    assert "vec.launch" not in names_after("lower-to-cpu", LINEAR)
    rng, compiled = np.random.default_rng(0), hf.compile(LINEAR)
    x, w = (rng.integers(-3, 3, shape).astype("f4") for shape in ((4, 64, 512), (512, 512)))
    first = compiled(x, w)
    tracemalloc.start()
    compiled(x, w)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * x.nbytes
    np.testing.assert_array_equal(first, x @ w.T)


def test_a_matmul_writes_into_out_and_over_its_own_input():
    x, square = np.arange(9, dtype="f4").reshape(3, 3), "tensor<3x3xf32>"
    body = f"""%e = tensor.empty() : {square}
      %r = linalg.matmul ins(%x, %x : {square}, {square}) outs(%e : {square}) -> {square}"""
    compiled, out = hf.compile(returning(f"%x: {square}", body, square)), np.empty_like(x)
    assert compiled(x, out=out) is out and (out == x @ x).all()
    out[...] = x
    assert (compiled(out, out=out) == x @ x).all()
    memory = "memref<?x?xf32>"
    body = f"linalg.matmul ins(%x, %x : {memory}, {memory}) outs(%x : {memory})"
    out[...] = x
    hf.compile(returning(f"%x: {memory}", body))(out)
    assert (out == x + x @ x).all()


def test_emit_refuses_a_matmul_at_its_line():
    with pytest.raises(hf.HFusionError, match=r":7:.*'linalg.matmul' needs the cube unit"):
        hf.emit_ascendc(LINEAR)
