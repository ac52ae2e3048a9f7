"""The builder on its own, and that what it builds suits Ascend and the vendor's tools."""

import re
import subprocess
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support.like_numpy import BACKENDS, DTYPES, FLOATS, assert_same, edge_values, sample

import hfusion_py as hf
from hfusion_py import ir
from hfusion_py.dialect.locations import location_of
from hfusion_py.errors import Location
from hfusion_py.frontend.builder import windows
from hfusion_py.frontend.builder.function import FunctionBuilder
from hfusion_py.frontend.builder.values import argument, iota, size_value
from hfusion_py.frontend.numpy.recipes import RECIPES

F32, I32 = np.dtype("f4"), np.dtype("i4")
PLACE = Location("model.py", 7, 1)


@pytest.fixture
def builder():
    return FunctionBuilder(lambda: PLACE)


def test_sizes_simplify_and_are_shared(builder):
    n, m = argument(builder, F32, ["n", "m"]).shape
    assert argument(builder, F32, ["m", n * m]).shape == (m, m * n)
    assert builder.floor_divide((n + 2) * m, m) == n + 2
    assert (builder.minimum(n, n + m), builder.maximum(n, 0), builder.minimum(3, 2)) == (n, n, 2)
    assert builder.floor_divide(n, 2) == builder.floor_divide(n, 2) != builder.floor_divide(m, 2)
    assert windows.sliced(builder, n + 3, 3, None) == (3, n, 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_function_of_size_arguments(builder, backend):
    rows, columns = builder.size_argument("rows"), builder.size_argument("columns")
    x = argument(builder, F32, [rows * columns], "x").reshape((rows, columns))
    wide = windows.concat([x, iota(builder, columns, I32).convert(F32).reshape((1, columns))], 0)
    padded = windows.pad(wide.transpose((1, 0)), [0, 1], [0, 0], x.like(9))
    assert padded.shape == (columns, rows + 2)
    mean = padded.reduce("add", [1], keepdims=True) / size_value(builder, rows + 2).convert(F32)
    half = windows.sliced(builder, rows + 2, None, builder.floor_divide(rows, 2))
    part = windows.read(padded - mean, [windows.Run(0, columns), half])
    module = builder.finish("f", [part.tensor])
    assert {location_of(op) for op in module.walk()} == {PLACE}

    program = hf.compile(hf.to_text(module), backend=backend)
    for shape in ((6, 3), (2, 5), (0, 2)):
        given = sample("f4", shape)
        whole = np.vstack([np.full(shape[1], 9), given, np.arange(shape[1])], dtype=F32).T
        expected = (whole - whole.mean(1, keepdims=True))[:, : shape[0] // 2]
        assert_same(program(*shape, given.ravel()), expected)
    for sizes in ((3, 3), (-2, -3)):
        with pytest.raises(hf.HFusionError):
            program(*sizes, np.zeros(6, F32))


@pytest.mark.parametrize("backend", [*BACKENDS, "ascendc-sim"])
def test_a_requirement_refuses_a_call_in_its_own_words(builder, backend):
    x = argument(builder, F32, ["n"])
    builder.require(2, x.shape[0], "give two or more")
    program = hf.compile(builder.finish("f", [(x + 1).tensor]), backend=backend)
    assert program(np.zeros(2, F32)).tolist() == [1, 1]
    out = np.zeros(1, F32)
    with pytest.raises(hf.HFusionError, match=r"model\.py:7.*give two or more"):
        program(np.zeros(1, F32), out=out)
    assert out[0] == 0


@pytest.mark.parametrize("step", [None, -2])
def test_slices_with_dynamic_bounds(step):
    def slices(x, y):
        n, m = x.shape[0], y.shape[0]
        return x[: n // 2 : step], x[m - 3 :: step], x[-m : n - m : step]

    program = hf.compile(hf.jit(slices).trace("i32[n]", "i32[m]"))
    for n, m in ((0, 0), (5, 0), (5, 2), (6, 4), (3, 9)):
        x, y = np.arange(n, dtype=I32), np.zeros(m, I32)
        assert_same(program(x, y), slices(x, y))


@pytest.mark.parametrize("target", ["ascend910b", "ascend950"])
def test_cosh_reaches_ascend_whole(target):
    lowered = hf.to_text(hf.run_passes(hf.jit(np.cosh).trace("f32[n]"), f"lower-to-{target}"))
    assert "cosh" in lowered.lower()
    assert not re.search("sinh|exp", lowered, re.IGNORECASE)


def lacking(x, y):
    return np.cosh(x), np.copysign(x, y), np.copysign(2, y)


@pytest.mark.parametrize("dtype", FLOATS)
def test_expanding_what_the_vendor_lacks_keeps_its_values(dtype):
    largest = np.log(float(edge_values(dtype)[-5])) + 0.5  # Its exp overflows; its cosh does not.
    x, y = (
        grid.ravel()
        for grid in np.meshgrid(*[np.append(edge_values(dtype), dtype.type(largest))] * 2)
    )
    expanded = hf.run_passes(hf.jit(lacking).trace(x, y), "hfusion-expand-extensions")
    assert not re.search("cosh|copysign", hf.to_text(expanded))
    with np.errstate(all="ignore"):
        assert_same(hf.compile(expanded)(x, y), lacking(x, y), ulps=4, signed_zeros=True)


@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_expanding_hfusions_own_spellings(kind):
    type = f"{kind}<3xf32>"
    op = "hfusion.elemwise_unary {fun = #hfusion.unary_fn<nearbyint>}"
    op += f" ins(%x : {type}) outs(%x : {type})"
    body = f"%r = {op} return %r" if kind == "tensor" else f"{op} return %x"
    text = f"func.func @f(%x: {type}) -> {type} {{ {body} : {type} }}"
    expanded = hf.run_passes(text, "hfusion-expand-extensions")
    assert "nearbyint" not in hf.to_text(expanded)
    assert hf.compile(expanded)(np.float32([0.5, 1.5, -2.7])).tolist() == [0, 2, -3]


def everything(arrays, n):
    results = [arrays[3] * n + arrays[3].shape[0] % n, arrays[-2].cumsum(), arrays[-1].argmax()]
    for x in arrays:
        results += [hf.cast(x, to, saturate=True) for to in ("i8", "u8")]
        results += [x[::-1], np.pad(x, 1), np.stack([x, x]).T, x.max(), x.sum(), x.prod()]
        results += [x[arrays[3]], np.sort(x), x.argmin(), x[:, None] @ x[None]]
        for ufunc in (getattr(np, name) for name in RECIPES):
            with np.errstate(all="ignore"), suppress(TypeError):
                ufunc(*[np.ones(1, x.dtype)] * ufunc.nin)
                results.append(ufunc(*[x] * ufunc.nin))
    arrays[-1][1:] += 1
    return results


def test_every_op_that_is_traced_is_public():
    def function(arrays, n):
        x, i = arrays[-2], arrays[3]
        x[i] = (
            np.fmax.accumulate(x) + np.minimum.accumulate(x).cumprod() + np.nanmin(x) + np.nanmax(x)
        )
        cube = x[:, None, None] * x[:, None] * x
        return everything(
            [i, x, arrays[-1], arrays[4], arrays[8], x.copy()], hf.cast(n, "i64")
        ), cube @ cube

    dialects = (ir.arith, ir.bufferization, ir.cf, ir.hfusion, ir.linalg, ir.math, ir.tensor)
    public = {getattr(dialect, name) for dialect in dialects for name in dialect.__all__}
    module = hf.jit(function).trace([hf.Spec(dtype, ["n"]) for dtype in DTYPES], 3)
    others = {op.name for op in module.walk() if type(op) not in public}
    assert others == {"builtin.module", "func.func", "func.return"}


@pytest.mark.skipif(not find_spec("ascendnpuir"), reason="needs the vendor's ascendnpu-ir")
def test_the_vendor_reads_what_is_traced():
    tool = Path(find_spec("ascendnpuir").origin).parent / "bin" / "bishengir-opt"

    def accepts(module, *options):
        done = subprocess.run(
            [tool, *options], input=hf.to_text(module), text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr[:2000]

    accepts(hf.jit(everything).trace([hf.Spec(dtype, ["n"]) for dtype in DTYPES], 3))
    expanded = hf.run_passes(hf.jit(lacking).trace("f16[n]", "f16[n]"), "hfusion-expand-extensions")
    accepts(expanded, "--convert-math-to-hfusion", "--hfusion-normalize-ops")
