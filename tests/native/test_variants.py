"""The variant that sizes choose, and that its code really does what the variant says."""

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.backends.native import codegen, launch, maps, transposes
from hfusion_py.dialect import vec

DOUBLE = hf.jit(lambda x: x + x).trace("f32[?]")
TANH = hf.jit(lambda x: np.tanh(x.astype("f4") + 1).astype("f2")).trace("f16[?]")
TRANSPOSE = hf.jit(lambda x: x.T + 1).trace("f32[?, ?]")


def variant(module, size):
    lowered = hf.run_passes(module, f"lower-to-cpu,vec-native-variant{{size={size}}}")
    (op,) = [op for op in lowered.walk() if isinstance(op, vec.LaunchOp)]
    return op.attributes["native_variant"].data


@pytest.fixture
def code(monkeypatch):
    """The LLVM text of each kernel that is built."""
    texts, build = [], launch.MachineCode
    monkeypatch.setattr(launch, "MachineCode", lambda m, *a: texts.append(str(m)) or build(m, *a))
    return texts


@pytest.mark.parametrize(("size", "bypasses"), [(1 << 16, False), (1 << 23, True)])
def test_a_large_output_is_stored_past_the_cache(size, bypasses, code):
    assert ("bypasses cache" in variant(DOUBLE, size)) == bypasses
    assert (hf.compile(DOUBLE, backend="native")(np.ones(size, np.float32)) == 2).all()
    assert ("nontemporal" in code[0]) == bypasses


@pytest.mark.parametrize(("bits", "bypasses"), [(256, False), (512, True)])
def test_a_kernel_that_waits_for_arithmetic_stores_through_the_cache(bits, bypasses):
    for module in TANH, hf.jit(np.exp).trace("f32[?]"):
        assert ("bypasses cache" in variant(module, f"{1 << 24} vector-bits={bits}")) == bypasses


@pytest.mark.parametrize(("size", "lanes"), [((1 << 22) + 37, 32), ((1 << 24) + 37, 64)])
def test_a_long_wait_for_arithmetic_takes_eight_registers_with_avx2(size, lanes):
    assert variant(TANH, f"{size} vector-bits=256").startswith(f"{lanes} lanes")
    x = np.resize(np.linspace(-3, 3, 1001, dtype="f2"), size)
    want = np.resize(np.tanh(x[:1001].astype("f4") + 1), size)
    assert abs(hf.compile(TANH, backend="native")(x) - want).max() < 1e-3


@pytest.mark.parametrize(("rows", "lanes"), [(64, 8), (1 << 16, 32)])
def test_heavy_reductions_take_four_registers_with_avx2(rows, lanes):
    module = hf.jit(lambda x: np.exp(x).sum(1)).trace("f32[?, 128]")
    assert variant(module, f"{rows} vector-bits=256").startswith(f"{lanes} lanes")


@pytest.mark.parametrize(("size", "blocked"), [(4, False), (100, True)])
def test_a_transpose_goes_through_blocks(size, blocked, monkeypatch):
    squares, transposed = [], transposes._transposed
    monkeypatch.setattr(transposes, "_transposed", lambda s: squares.append(s) or transposed(s))
    assert ("transposes" in variant(TRANSPOSE, size)) == blocked
    x = np.arange(size * size, dtype=np.float32).reshape(size, size)
    assert np.array_equal(hf.compile(TRANSPOSE, backend="native")(x), x.T + 1)
    assert bool(squares) == blocked


@pytest.mark.parametrize(
    ("table", "key"), [(maps.ON_FLOATS, "add"), (codegen._FORMULAS, vec.MapOp)]
)
def test_what_has_no_formula_is_refused_at_its_line(table, key, monkeypatch):
    monkeypatch.delitem(table, key)
    with pytest.raises(hf.HFusionError, match="the native backend") as caught:
        hf.compile(DOUBLE, backend="native")(np.ones(3, np.float32))
    assert caught.value.location.file == __file__
