"""The ops that index, order, move and count elements, against numpy."""

import ml_dtypes
import numpy as np
import pytest
from support.programs_in_text import returning
from support.stages import assert_compiles_to, assert_refused, names_after

import hfusion_py as hf

f32, i8, i32, i64, nan = np.float32, np.int8, np.int32, np.int64, np.nan
X = np.array([[3, -1, 3, 0], [-0.0, nan, 0, nan], [0, -0.0, -2, -2]], f32)
M, V, P = "tensor<?x?xf32>", "tensor<?xf32>", "tensor<?xi32>"


@pytest.mark.parametrize("kind", ["max", "min"])
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("given", [True, False])
def test_reduce_with_index(kind, first, given):
    ins = f"%x, %i : {M}, tensor<?x?xi32>" if given else f"%x : {M}"
    text = returning(
        f"%x: {M}, %i: tensor<?x?xi32>, %v: {V}, %p: {P}",
        f"""%r:2 = hfusion.reduce_with_index {{tie_break_left = {str(first).lower()}}} <{kind}>
        ins({ins}) outs(%v, %p : {V}, {P}) dimensions = [1] -> {V}, {P}""",
        *(V, P),
    )
    find, indices = getattr(np, f"arg{kind}"), np.arange(12, dtype=i32).reshape(3, 4) * -7
    at = find(X, 1) if first else 3 - find(X[:, ::-1], 1)
    rows, outs = np.arange(3), [np.full(3, 99, f32), np.ones(3, i32)]
    expected = [X[rows, at], indices[rows, at] if given else at.astype(i32)]
    assert_compiles_to(text, [X, indices, *outs], expected)
    assert_refused(text, [X[:, :0], indices[:, :0], *outs], 2, "is empty")


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("op", "ufunc"),
    [
        ("cumsum %x", np.add),
        ("cumprod %x", np.multiply),
        ("cummax %x", np.maximum),
        ("cummin %x {propagate_nan = false}", np.fmin),
    ],
)
def test_scans(op, ufunc, reverse):
    body = f"%r = hfusion.{op} : {M} cum_dims = [1] reverse = {str(reverse).lower()} -> {M}"
    x, order = np.array([[3, -1, 5, 2], [nan, 2, nan, 1]], f32), np.s_[:, :: 1 - 2 * reverse]
    assert_compiles_to(returning(f"%x: {M}", body, M), [x], [ufunc.accumulate(x[order], 1)[order]])


def test_a_scan_widens_first_and_rounds_once():
    def cumsum(before, after, size=3):
        types = f"tensor<3x{before}>", f"tensor<{size}x{after}>"
        body = f"%r = hfusion.cumsum %x : {types[0]} cum_dims = [0] reverse = false -> {types[1]}"
        return returning(f"%x: {types[0]}", body, types[1])

    assert_compiles_to(
        cumsum("i32", "i64"), [np.full(3, -(2**31), i32)], [np.arange(1, 4) * -(2**31)]
    )
    halves = np.array([[256, 1, 1], [256, 256, 258]], ml_dtypes.bfloat16)
    assert_compiles_to(cumsum("bf16", "bf16"), halves[:1], halves[1:])
    with pytest.raises(hf.HFusionError, match=r":2:.*cannot make a tensor<2xi32>"):
        hf.compile(cumsum("i32", "i32", 2))


@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable_and_nan_is_the_largest(descending):
    body = f"""%r:2 = hfusion.sort ins(%x : {M}) descending = {str(descending).lower()}
      sort_axis = -1 -> {M}, tensor<?x?xi32>"""
    keys = np.nan_to_num(X, nan=99)
    order = np.argsort(-keys if descending else keys, kind="stable")
    expected = [np.take_along_axis(X, order, 1), order.astype(i32)]
    assert_compiles_to(returning(f"%x: {M}", body, M, "tensor<?x?xi32>"), [X], expected)


def along_axis(op, attributes=""):
    body = f"""%r = hfusion.{op} {attributes} ins(%x, %i : {V}, {P}) outs(%o : {V})
      axis = 0 -> {V}"""
    return returning(f"%x: {V}, %i: {P}, %o: {V}", body, V)


def test_gather_and_its_bad_indices():
    args = [f32([5, 6, 7]), i32([2, -1, 0, 2]), f32([1, 2, 3, 4])]
    assert_compiles_to(along_axis("gather"), args, [f32([7, 2, 5, 7])])
    assert_compiles_to(
        along_axis("gather", '{hfusion.out_of_range = "wrap"}'), args, [args[0][args[1]]]
    )
    assert_refused(along_axis("gather", '{hfusion.out_of_range = "error"}'), args, 2, "index -1")


def test_scatter_and_its_repeated_indices():
    args = [f32([5, 6, 7]), i32([2, 0, 2]), f32([1, 2, 3, 4])]
    assert_compiles_to(along_axis("scatter"), args, [f32([6, 2, 7, 4])])
    adding = along_axis("scatter", "{atomic_kind = #hfusion.atomic_kind<add>}")
    assert_compiles_to(adding, args, [f32([7, 2, 15, 4])])
    assert_refused(adding, [args[0], i32([0, 4, 0]), args[2]], 2, "index 4")


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("x", [X, X[:0], X[:, :0]], ids=["full", "no rows", "no columns"])
def test_flip(axis, x):
    text = returning(f"%x: {M}", f"%r = hfusion.flip %x : {M} flip_axis = {axis} -> {M}", M)
    assert_compiles_to(text, [x], [np.flip(x, axis)])


def test_flip_of_an_axis_that_is_not_there_is_read_but_not_compiled():
    module = hf.parse(returning(f"%x: {V}", f"%r = hfusion.flip %x : {V} flip_axis = 1 -> {V}", V))
    with pytest.raises(hf.HFusionError, match=r":2:.*no dimension 1"):
        hf.compile(module)


def test_interleave_keeps_its_order():
    body = f"""%a = hfusion.interleave %x, %y : {M}, {M} -> {M}
      %b = hfusion.interleave %y, %x : {M}, {M} -> {M}
      %r = tensor.concat dim(0) %a, %b : ({M}, {M}) -> {M}"""
    text, expected = returning(f"%x: {M}, %y: {M}", body, M), np.empty((6, 8), f32)
    expected[:3, ::2] = expected[3:, 1::2] = X
    expected[:3, 1::2] = expected[3:, ::2] = X + 1
    assert_compiles_to(text, [X, X + 1], [expected])
    assert_refused(text, [X, X[:, :3]], 2, "sizes disagree")


def test_deinterleave():
    both = f"%r:2 = hfusion.deinterleave %x channel<all> : {M} -> {M}, {M}"
    assert_compiles_to(returning(f"%x: {M}", both, M, M), [X], [X[:, ::2], X[:, 1::2]])
    odd = returning(f"%x: {M}", f"%r = hfusion.deinterleave %x channel<1> : {M} -> {M}", M)
    assert_compiles_to(odd, [X], [X[:, 1::2]])
    assert_refused(odd, [X[:, :3]], 2, "must be even")


@pytest.mark.parametrize("name", ["i8", "i64"])
def test_histogram_reads_values_as_unsigned(name):
    values, masks = f"tensor<?x?x{name}>", "tensor<?x?xi16>"
    body = f"%r = hfusion.histogram %x, 256, %m : {values}, {masks} -> tensor<256xi64>"
    x, mask = (
        np.array([[1, -1, 1], [7, 1, -2]], name.replace("i", "int")),
        np.int16([[1, 2, 0], [256, -1, 0]]),
    )
    expected = np.bincount([1, 7, 1, 255] if name == "i8" else [1, 7, 1], minlength=256)
    text = returning(f"%x: {values}, %m: {masks}", body, "tensor<256xi64>")
    assert_compiles_to(text, [x, mask], [expected])


def test_gather_mask_packs_in_row_major_order():
    count, masks = "tensor<1xi32>", "tensor<?x?xi8>"
    body = f"""%r:2 = hfusion.gather_mask ins(%x, %m : {M}, {masks}) outs(%o, %n : {M}, {count})
      -> ({M}, {count})"""
    text = returning(f"%x: {M}, %m: {masks}, %o: {M}, %n: {count}", body, M, count)
    args = [f32([[1, 2], [3, 4]]), i8([[0, 2], [-1, 0]]), f32([[5, 6], [7, 8]]), i32([9])]
    assert_compiles_to(text, args, [f32([[2, 3], [7, 8]]), i32([2])])


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("backend", ["reference", "numpy"])
def test_softmax(dim, backend):
    body = f"%r = linalg.softmax dimension({dim}) ins(%x : {M}) outs(%x : {M}) -> {M}"
    text, x = returning(f"%x: {M}", body, M), f32([[500, 501, -np.inf], [499, 490, 498]])
    weights = np.exp(x.astype(float) - 501)
    actual = hf.compile(text, backend=backend)(x)
    np.testing.assert_allclose(actual, weights / weights.sum(dim, keepdims=True), 1e-6)
    assert names_after("hfusion-to-vec", text).count("vec.launch") == 1
