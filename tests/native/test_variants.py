"""The variant that sizes choose, and that its code really does what the variant says."""

import re
from random import Random

import numpy as np
import pytest
from support.random_programs import RandomProgram

import hfusion_py as hf
from hfusion_py.backends.native import codegen, launch, maps, transposes
from hfusion_py.dialect import cpu, vec


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


SOFTMAX = hf.jit(softmax).trace("f32[3, ?]")
DOUBLE = hf.jit(lambda x: x + x).trace("f32[?]")
TANH = hf.jit(lambda x: np.tanh(x.astype("f4") + 1).astype("f2")).trace("f16[?]")
TRANSPOSE = hf.jit(lambda x: x.T + 1).trace("f32[?, ?]")


def specialized(module, size):
    lowered = hf.run_passes(module, f"lower-to-cpu,vec-specialize{{size={size}}}")
    (code,) = [op for op in lowered.ops if isinstance(op, cpu.VariantOp)]
    return code


@pytest.fixture
def code(monkeypatch):
    """The LLVM text of each kernel that is built."""
    texts, build = [], launch.object_file
    monkeypatch.setattr(launch, "object_file", lambda m: texts.append(str(m)) or build(m))
    return texts


@pytest.mark.parametrize(("size", "bypasses"), [(1 << 16, False), (1 << 23, True)])
def test_a_large_output_is_stored_past_the_cache(size, bypasses, code):
    assert (bool(specialized(DOUBLE, size).taking(cpu.Path.NONTEMPORAL))) == bypasses
    assert (hf.compile(DOUBLE, backend="native")(np.ones(size, np.float32)) == 2).all()
    assert ("nontemporal" in code[0]) == bypasses


@pytest.mark.parametrize(("bits", "bypasses"), [(256, False), (512, True)])
def test_a_kernel_that_waits_for_arithmetic_stores_through_the_cache(bits, bypasses):
    for module in TANH, hf.jit(np.exp).trace("f32[?]"):
        chosen = specialized(module, f"{1 << 24} vector-bits={bits}")
        assert bool(chosen.taking(cpu.Path.NONTEMPORAL)) == bypasses


@pytest.mark.parametrize(("size", "lanes"), [((1 << 22) + 37, 32), ((1 << 24) + 37, 64)])
def test_a_long_wait_for_arithmetic_takes_eight_registers_with_avx2(size, lanes):
    assert specialized(TANH, f"{size} vector-bits=256").variant.lanes == lanes
    x = np.resize(np.linspace(-3, 3, 1001, dtype="f2"), size)
    want = np.resize(np.tanh(x[:1001].astype("f4") + 1), size)
    assert abs(hf.compile(TANH, backend="native")(x) - want).max() < 1e-3


@pytest.mark.parametrize(("rows", "lanes"), [(64, 8), (1 << 16, 32)])
def test_heavy_reductions_take_four_registers_with_avx2(rows, lanes):
    module = hf.jit(lambda x: np.exp(x).sum(1)).trace("f32[?, 128]")
    assert specialized(module, f"{rows} vector-bits=256").variant.lanes == lanes


@pytest.mark.parametrize(("size", "blocked"), [(4, False), (100, True)])
def test_a_transpose_goes_through_blocks(size, blocked, monkeypatch):
    squares, square = [], transposes.Transposer._square
    monkeypatch.setattr(
        transposes.Transposer, "_square", lambda *a: squares.append(a) or square(*a)
    )
    assert bool(specialized(TRANSPOSE, size).taking(cpu.Path.TRANSPOSED)) == blocked
    x = np.arange(size * size, dtype=np.float32).reshape(size, size)
    assert np.array_equal(hf.compile(TRANSPOSE, backend="native")(x), x.T + 1)
    assert bool(squares) == blocked


@pytest.mark.parametrize("size", [5, 200, 70_000])
def test_the_pass_and_explain_show_what_the_backend_is_given(size, monkeypatch):
    given, specialize = [], launch.specialize
    monkeypatch.setattr(launch, "specialize", lambda *a: given.append(specialize(*a)) or given[-1])
    hf.compile(SOFTMAX, backend="native")(np.ones((3, size), np.float32))
    ((code, tasks, scratch),) = given

    shown = hf.run_passes(SOFTMAX, f"lower-to-cpu,vec-specialize{{size={size}}}")
    (op,) = [op for op in shown.walk() if isinstance(op, vec.LaunchOp)]
    assert (op.attributes["tasks"].data, op.attributes["scratch"].data) == (tasks, scratch)
    assert str(specialized(SOFTMAX, size)).replace(".0(", "(", 1) == str(code)

    (kernel,) = hf.explain(SOFTMAX, size=size).to_dict()["kernels"]
    assert kernel["name"] == code.kernel.sym_name.data
    assert kernel["name"].endswith("streamed") == (size > 1 << 16)
    assert kernel["tile_elements"] == np.prod(tasks.extents)
    assert kernel["scratch_bytes"] == scratch.slots * scratch.slot_bytes
    assert kernel["native_loops"].startswith(f"{code.variant.lanes} lanes")


def test_a_forced_tile_is_the_size_of_a_task():
    module, x = hf.run_passes(DOUBLE, "hfusion-to-vec,vec-tile{elements=128}"), np.arange(9999.0)
    assert hf.explain(module, size=1 << 20).to_dict()["kernels"][0]["tile_elements"] == 128
    assert np.array_equal(hf.compile(module, backend="native")(x.astype("f4")), x + x)


def test_variants_of_random_programs_verify_parse_back_and_still_compile(tune):
    tune(large_bytes=0, bypass_bytes=0, streamed_row=9, task_points=16, least_chunk_points=1)
    for seed in range(12):
        program = RandomProgram(Random(seed))
        text = hf.to_text(hf.run_passes(hf.parse(program.text), "lower-to-cpu,vec-specialize"))
        assert hf.to_text(hf.parse(text)) == text
        expected = program.outcome(hf.compile(program.text, backend="reference"))
        program.assert_same(hf.compile(text, backend="native"), expected)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("<lanes = ", "<lane = ", "not one of lanes"),
        (r"<lanes = \d+", "<lanes = 24", "no vector has 24 lanes"),
        (r"reload\(\) {scratch = 0", "reload() {scratch = 1", "no such value was spilled"),
        (r"reload\(\) {", "reload() {cpu.path = #cpu.path<private>, ", "cannot be private"),
        (r"reload\(\) {", "reload() {path = #cpu.path<private>, ", "is no cpu.path"),
    ],
)
def test_a_misspelt_variant_does_not_verify(right, wrong, message):
    text = hf.to_text(hf.run_passes(SOFTMAX, "lower-to-cpu,vec-specialize{size=4096}"))
    with pytest.raises(hf.HFusionError, match=message):
        hf.parse(re.sub(right, wrong, text))


@pytest.mark.parametrize(
    ("table", "key"), [(maps.ON_FLOATS, "add"), (codegen._FORMULAS, vec.MapOp)]
)
def test_what_has_no_formula_is_refused_at_its_line(table, key, monkeypatch):
    monkeypatch.delitem(table, key)
    with pytest.raises(hf.HFusionError, match="the native backend") as caught:
        hf.compile(DOUBLE, backend="native")(np.ones(3, np.float32))
    assert caught.value.location.file == __file__
