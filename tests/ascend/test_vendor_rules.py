"""Rules that only the vendor's source shows. Each kernel is right, and is not once its fix is out.

tests/simulator holds the model to the same rules, with kernels written for the purpose.
"""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.programs import Dim, Writer
from support.vec_programs import compile_quietly

import hfusion_py as hf
from hfusion_py.backends.ascendc import runner
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.compare import same_bits
from hfusion_py.targets import TARGETS
from hfusion_py.targets.instructions import Temp

A2, A5 = "ascend910b", "ascend950"


@pytest.fixture
def edit_printed(monkeypatch):
    """Replaces a pattern in the files that are built from then on."""
    build = runner.build

    def edit(pattern, new):
        def edited(sources, *rest):
            changed = {name: re.sub(pattern, new, text) for name, text in sources.items()}
            assert changed != sources, f"nothing printed matches {pattern}"
            return build(changed, *rest)

        monkeypatch.setattr(runner, "build", edited)

    return edit


def is_right(text, target, *args, lowered=None):
    program = compile_quietly(lowered or text, target)
    program._executable.cores = 1  # Or tiles shrink, to fill the cores.
    actual = program(*args)
    return same_bits(actual, hf.compile(text, backend="reference")(*args))


def less_its_row_maximum(shape):
    w = Writer()
    x = w.arg("f32", shape)
    text = w.text(w.apply("sub", x, w.broadcast(w.reduce("maximumf", x, [1]), w.dims(x), [1])))
    return text, np.random.default_rng(0).standard_normal(shape, np.float32)


def far_apart(element, dtype, count):
    """So far apart that each element is a transfer of its own."""
    w = Writer()
    text = w.text(w.slice(w.arg(element, (260 * count,)), [Dim(0)], [Dim(count)], [Dim(260)]))
    return text, (np.arange(260 * count) % 251).astype(dtype)


@pytest.mark.parametrize("function", ["div", "sqrt"])
def test_the_950_divides_halves_exactly_only_as_floats(function, edit_printed):
    w, x = Writer(), np.arange(1, 0x7C00, 31, dtype=np.uint16).view(np.float16)
    args = [x, x[::-1].copy()][: 1 + (function == "div")]
    text = w.text(w.apply(function, *(w.arg("f16", x.shape) for _ in args)))
    assert is_right(text, A5, *args)
    halves = r"\1<half, \2>(out0Local" + ", arg0Local" * len(args) + ", columns);"
    edit_printed(r"(Div|Sqrt)<float, (\w+)>.*", halves)
    with pytest.raises(HFusionError, match="this algorithm is only for float"):
        is_right(text, A5, *args)


def test_the_950_broadcasts_an_i64_along_a_row_as_two_words(edit_printed):
    w = Writer()
    text = w.text(w.broadcast(w.arg("i64", (50,)), [Dim(50), Dim(7)], [1]))
    assert is_right(text, A5, np.random.default_rng(0).integers(-(2**63), 2**63, 50))
    assert hf.explain(text, target=A5).to_dict()["kernels"][0]["scalar_loops"] == 0
    as_i64 = r"RepeatColumn(\1.ReinterpretCast<int64_t>(), \2.ReinterpretCast<int64_t>(),"
    edit_printed(r"RepeatColumn\((\w+Local), (\w+Local),", as_i64)
    with pytest.raises(HFusionError, match=r"Broadcast .*does not support int64_t"):
        is_right(text, A5, np.arange(50))


@pytest.mark.parametrize(("element", "dtype"), [("i8", np.int8), ("f16", np.float16)])
def test_the_950_gathers_narrow_elements_in_batches(element, dtype, edit_printed):
    text, x = far_apart(element, dtype, 10_000)
    # One buffer in each queue leaves room for a tile that reaches past 16-bit indices.
    lowered = hf.to_text(hf.run_passes(text, "lower-to-ascend950"))
    lowered = re.sub(r"(tile_elements|tile_columns) = \d+", r"\1 = 5120", lowered)
    lowered = lowered.replace("queue_depth = 2", "queue_depth = 1")
    assert is_right(text, A5, x, lowered=lowered)
    edit_printed("GATHERED_LANES = 2048", "GATHERED_LANES = 5120")
    assert not is_right(text, A5, x, lowered=lowered)


def test_the_950_takes_every_other_byte_of_a_long_array():
    x = (np.arange(20_000) % 251).astype(np.int8)
    assert is_right(hf.to_text(hf.jit(lambda x: x[::2]).trace(x)), A5, x)


def test_the_950_keeps_ub_unallocated_for_broadcast(edit_printed):
    x = np.random.default_rng(0).standard_normal((20_000, 20), np.float32)
    text = hf.to_text(hf.jit(lambda x: np.where(x > 0, x, x.max(1, keepdims=True))).trace(x))
    assert is_right(text, A5, x)
    (kernel,) = hf.explain(text, target=A5).to_dict()["kernels"]
    rest = 248 * 1024 - kernel["scratch_bytes"] - 256
    filler = f"TBuf<TPosition::VECCALC> rest; pipe.InitBuffer(rest, {rest});"
    edit_printed(r"op\.Process\(\);", filler + r"\g<0>")
    with pytest.raises(HFusionError, match=r"Broadcast .* 256 of UB are unallocated"):
        is_right(text, A5, x)


def test_no_tile_on_the_950_takes_the_last_512_bytes():
    w = Writer()
    text = w.text(w.apply("abs", w.arg("f32", (1,), (True,))))
    with pytest.raises(HFusionError, match="needs 253952 bytes of UB"):
        hf.emit_ascendc(text, target=A5, tile_elements=253952 // 16)


def test_integer_powers_on_a2_take_any_exponent_and_any_padding(monkeypatch):
    w = Writer()
    x, y = w.arg("i32", (4, 3)), w.broadcast(w.arg("i32", (3,)), [Dim(4), Dim(3)], [0])
    bases = np.int32([[3, -1, 7], [1, 2, -5], [0, 9, -1], [11, 1, 2]])
    assert is_right(w.text(w.apply("powi", x, y)), A2, bases, np.int32([2**31 - 1, 5, -3]))
    instructions = TARGETS[A2].instructions
    power = replace(instructions["powf f32"], partial=False)
    monkeypatch.setitem(instructions, "powi i32", power)
    with pytest.raises(HFusionError, match=r"Power .*(may not end|over 65536 times)"):
        is_right(w.text(w.apply("powi", x, y)), A2, bases, np.int32([2**31 - 1, 5, 3]))


@pytest.mark.parametrize(
    ("function", "x"), [("sinh", 1e-8), ("asinh", 1e-8), ("asin", 1e-25), ("atan", np.inf)]
)
def test_the_model_shows_what_a_recipe_repairs(function, x, monkeypatch):
    w, x = Writer(), np.float32([x])
    text = w.text(w.apply(function, w.arg("f32", x.shape)))
    assert is_right(text, A2, x)
    instructions = TARGETS[A2].instructions
    own = replace(instructions["erf f32"], name=function.title(), temp=Temp(4096, 0))
    monkeypatch.setitem(instructions, f"{function} f32", own)
    assert not is_right(text, A2, x)


def test_a_constant_integer_power_is_a_few_products():
    w = Writer()
    files = hf.emit_ascendc(w.text(w.apply("powi", w.arg("i32", (64,)), 5)))
    assert files["op_kernel/main_custom_kernel.h"].count(" Mul(") == 3


@pytest.mark.parametrize(
    ("case", "taken_out", "says"),
    [
        (
            less_its_row_maximum((40, 100)),
            r"(?m)^ {8}PipeBarrier<PIPE_V>\(\);",
            "PipeBarrier<PIPE_V>",
        ),
        (less_its_row_maximum((1, 100)), r"Synchronize<HardEvent::V_S>\(\);", "HardEvent::V_S"),
        (
            far_apart("f32", np.float32, 10_000),
            r"Synchronize<HardEvent::V_S>\(\);",
            "HardEvent::V_S",
        ),
        (
            far_apart("i8", np.int8, 50),
            r"Synchronize<HardEvent::S_V>\(\);",
            "HardEvent::S_MTE3",
        ),
    ],
    ids=["vector calls", "a scalar operand", "CreateVecIndex", "a scalar loop"],
)
def test_kernels_need_no_automatic_synchronisation(case, taken_out, says, edit_printed):
    text, x = case
    assert is_right(text, A2, x)
    edit_printed(taken_out, "")
    with pytest.raises(HFusionError, match=f"nothing orders this.*{says}"):
        is_right(text, A2, x)


def test_only_calls_that_depend_on_each_other_have_a_barrier_between():
    w = Writer()
    x, y = (w.apply("abs", w.arg("f32", (64,))) for _ in range(2))
    text = w.text(w.apply("add", x, y))

    def calls(target):
        kernel = hf.emit_ascendc(text, target=target)["op_kernel/main_custom_kernel.h"]
        return " ".join(re.findall(r"\b(Abs|Add|PipeBarrier)\b", kernel))

    assert calls(A2) == "Abs Abs PipeBarrier Add"
    assert calls(A5) == "Abs Abs Add"
