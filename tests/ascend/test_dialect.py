"""The `ascend` dialect is text that verifies, and it is all that the printer and `explain` read."""

import ast
import re
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.dialect.ascend import Ascend, imperative
from hfusion_py.pipeline.table import pipeline_for

A2 = "ascend910b"
ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore::hfusion_py.errors.HFusionWarning")


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def sums(x):
    centred = x - x.max(1, keepdims=True)
    return centred, centred.sum(0)


def scatter(out, index, rows):
    np.add.at(out, index, rows)
    index += 1


def ranks(x):
    order = np.argsort(x, 1)
    places = np.empty_like(order)
    np.put_along_axis(places, order, np.arange(x.shape[1], like=x), 1)
    return places


PROGRAMS = {
    "softmax": (softmax, "f32[R, C]"),
    "sums": (sums, "f32[R, 100]"),
    "scatter": (scatter, "f32[50, 90]", "i32[N]", "f32[N, 90]"),
    "scalar loops": (lambda n: (n.argmax(1), n.cumsum(1)), "i64[R, 9]"),
    "table": (lambda x, at: np.take_along_axis(x, at, 0), "f16[R, C]", "i32[N, C]"),
    "routines": (ranks, "f16[R, C]"),
    "views": (lambda x: (np.stack([x[:, ::2], -x[:, 1::2]], -1), x[3:] - x[:-3]), "f16[70, 64]"),
}


@cache
def lowered(name):
    function, *specs = PROGRAMS[name]
    return hf.to_text(hf.run_passes(hf.jit(function).trace(*specs), f"lower-to-{A2}"))


def kernel_header(module):
    (text,) = (t for path, t in hf.emit_ascendc(module).items() if path.endswith("_kernel.h"))
    return text


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_parses_back_and_prints_the_same_kernel(name):
    def statements(module):
        return re.findall(r"(?m)^ *([^/\n]+;)", re.sub(r'".*"', "", kernel_header(module)))

    function, *specs = PROGRAMS[name]
    text = lowered(name)
    assert hf.to_text(hf.parse(hf.to_text(hf.parse(text), generic=True))) == text
    assert hf.to_text(hf.run_passes(text, "ascend-place-barriers")) == text
    assert statements(text) == statements(hf.jit(function).trace(*specs))


def test_those_programs_have_every_op():
    used = set(re.findall(r"ascend\.\w+", "".join(map(lowered, PROGRAMS))))
    assert used >= {op.name for op in Ascend.operations if op not in imperative.OPS}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ascend.barrier vector", "ascend.barier vector", "unknown or unsupported op"),
        ("ascend.barrier vector", "ascend.barrier vectr", "expected `scalar`"),
        ("ascend.barrier vector", "ascend.barrier vector {barier}", "has no 'barier'"),
        ('"exp f32"', '"exp2 f32"', "ascend910b has no instruction 'exp2 f32'"),
        (r'("exp f32"\(%\w+), %\w+', r"\1", "takes out, x"),
        (r"ascend.free\(%\w+\)", "", "must be its one ascend.free"),
        (r"(ascend.load.*)(\n.*enqueue.*)", r"\2\n\1", "must be its one ascend.enqueue"),
        (r"queue in bytes \d+", "queue in bytes 999936", "bytes of UB"),
        (r"queue in bytes \d+", "queue in", "bytes"),
        (r" depth 2", " depth 0", "depth 1 or 2"),
        (r"alignment 8", "alignment 999", "do not fit its elements"),
        (r"tiles \[0\]", "tiles [2]", "an axis does not exist"),
        (r"until_phase given \[0\]", "until_phase", "wrong numbers"),
        (r"launch 0", "launch 1", "each vec.launch of its function once"),
    ],
)
def test_a_wrong_edit_is_a_located_error(old, new, message):
    text, count = re.subn(old, new, lowered("softmax"), count=1)
    with pytest.raises(hf.HFusionError, match=message) as caught:
        hf.parse(text)
    assert count and caught.value.location.line > text[: text.index("ascend.")].count("\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("slot = ", "slott = ", "has no attribute 'slott'"),
        (", split,", ", splitt,", "has no attribute 'splitt'"),
        (", split,", ", split = 1,", "'split' must be a unit"),
    ],
)
def test_the_marks_on_legal_vec_are_checked_too(old, new, message):
    with pytest.raises(hf.HFusionError, match=message):
        hf.parse(lowered("softmax").replace(old, new, 1))


def test_the_pipeline_resumes_after_each_pass():
    names = [one.name for one in pipeline_for(A2)]
    function, *specs = PROGRAMS["views"]
    start = names.index("vec-decompose")
    text = hf.run_passes(hf.jit(function).trace(*specs), pipeline_for(A2)[:start])
    for name in names[start:]:
        text = hf.to_text(hf.run_passes(text, name))
    assert text == lowered("views")


def test_the_printer_and_explain_follow_an_edit():
    text = lowered("softmax").replace('"exp f32"', '"log f32"')
    text = re.sub(r"(%xQueue = ascend.queue in bytes) \d+", r"\1 256", text)
    assert " Ln(" in kernel_header(text) and " Exp(" not in kernel_header(text)
    assert {"name": "xQueue", "bytes": 512} in hf.explain(text).to_dict()["kernels"][0]["buffers"]


def test_a_barrier_that_is_missing_is_put_back():
    text = lowered("softmax")
    bare = re.sub(r" *ascend.barrier vector\n", "", text)
    assert bare != text == hf.to_text(hf.run_passes(bare, "ascend-place-barriers"))


def test_vec_kernels_that_have_changed_are_converted_again():
    assert " Ln(" in kernel_header(lowered("softmax").replace("vec.map exp", "vec.map log"))
    files = hf.emit_ascendc(lowered("sums"), tile_elements=208)
    assert "TILE_ELEMENTS = 208;" in files["op_kernel/sums_custom_kernel.h"]


def test_a_queue_is_named_after_what_it_carries_for_each_tile():
    module = hf.jit(lambda weight, x: weight * x).trace("f16[4096]", "f16[N, 4096]")
    assert "xLocal = xQueue.DeQue" in kernel_header(module)


def test_the_printer_imports_nothing_from_the_lowering():
    for path in (ROOT / "hfusion_py/backends/ascendc").glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        assert not [one for one in modules if one.startswith("hfusion_py.lowering")], path


def test_the_tiling_header_is_the_translation_of_the_python():
    script = runpy.run_path(str(ROOT / "scripts/update_ascend_tiling.py"))
    assert script["header"]() == script["HEADER"].read_text("utf-8")
