"""A chip is one record, and what it lacks is a recipe or a located error."""

from dataclasses import replace

import numpy as np
import pytest
from support.programs import Writer
from support.vec_programs import FlatProgram

import hfusion_py as hf
from hfusion_py.backends.registry import BACKENDS
from hfusion_py.dialect import vec
from hfusion_py.lowering.ascend import decompose, floats
from hfusion_py.numerics.casts import cast, cast_fault
from hfusion_py.numerics.compare import same_bits
from hfusion_py.numerics.elements import BF16, ELEMENTS, I1
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.functions import FUNCTIONS, evaluate
from hfusion_py.targets import TARGETS
from hfusion_py.targets.instructions import C_TYPES, Feature

pytestmark = pytest.mark.filterwarnings("ignore::hfusion_py.errors.HFusionWarning")


@pytest.fixture
def chip_without(monkeypatch):
    def add(feature):
        a2 = TARGETS["ascend910b"]
        chip = replace(a2, name="lesser", features=a2.features & ~feature)
        monkeypatch.setitem(TARGETS, chip.name, chip)
        monkeypatch.setitem(BACKENDS, "numpy", BACKENDS["numpy"]._replace(targets=tuple(TARGETS)))
        return chip.name

    return add


def outcome(target, op, inputs, result):
    """The kernel's result, or None after a refusal at the op's line."""
    program = FlatProgram({name: element for name, (element, _) in inputs.items()})
    program.add(op, list(inputs), result)
    text = program.text(target)
    try:
        compiled = hf.compile(text, backend="numpy", target=target)
    except hf.HFusionError as error:
        assert "vec." in text.splitlines()[error.location.line - 1]
        assert error.message.startswith(f"{target} cannot ")
        return None
    return compiled(*(values for _, values in inputs.values()))


@pytest.mark.parametrize(
    ("feature", "name"),
    [(Feature.BF16, "bf16"), (Feature.SHIFTS, "i16"), (Feature.ALL_CASTS, "i64")],
)
def test_a_chip_that_lacks_a_feature_is_right_or_refuses(chip_without, feature, name):
    target, element = chip_without(feature), ELEMENTS[name]
    x = np.array([-3, -1, 0, 2, 77]).astype(element.dtype)
    arguments = {"c": (I1, x > 0), "x": (element, x), "y": (element, x[::-1].copy())}
    refused = set()
    for row in FUNCTIONS.values():
        if row.accepts(element) and row.exact:
            names = "cxy" if row.arity == 3 else "xy"[: row.arity]
            inputs = {name: arguments[name] for name in names}
            got = outcome(target, f"vec.map {row.name}", inputs, row.result(element))
            if got is None:
                refused.add(row.name)
            else:
                assert same_bits(got, evaluate(row.name, *(x for _, x in inputs.values())))
    assert refused if element == BF16 else refused == ({"gcd"} if name == "i64" else set())
    for other in map(ELEMENTS.get, C_TYPES):
        for source, to in (element, other), (other, element):
            if cast_fault(source, to, CastRule()):
                continue
            values = x.astype(source.dtype)
            got = outcome(target, "vec.cast rint", {"x": (source, values)}, to)
            assert got is None or same_bits(got, cast(values, to, CastRule()))


def test_a_new_chip_is_explained_printed_and_run_on_the_model(chip_without):
    target, x = chip_without(Feature.BF16), np.arange(5000, dtype=np.float32)
    module = hf.jit(lambda x: x * 2).trace(x)
    new, a2 = (hf.explain(module, target=chip).to_dict() for chip in (target, "ascend910b"))
    assert new["kernels"] == a2["kernels"] and new["kernels"][0]["estimated_microseconds"] > 0
    assert (
        f"for {target}." in hf.emit_ascendc(module, target=target)["op_kernel/function_custom.cpp"]
    )
    assert hf.profile(module, x, target=target).to_dict()["bytes_written"] == x.nbytes


def one_function(name):
    w = Writer()
    return w.text(w.apply(name, w.arg("f32", (8,))))


def test_the_refusal_names_what_the_chip_lacks(chip_without):
    w = Writer()
    text = w.text(w.cast(w.arg("i64", (8,)), "f32"))
    with pytest.raises(
        hf.HFusionError, match=r":\d+:\d+: .*it has no cast between i64 and a float"
    ):
        hf.emit_ascendc(text, target=chip_without(Feature.ALL_CASTS))


def test_a_function_with_no_call_and_no_recipe_is_a_located_error(monkeypatch):
    monkeypatch.delitem(floats.RECIPES, "rsqrt")
    with pytest.raises(hf.HFusionError, match=r":\d+:\d+: .*no call or recipe for rsqrt on f32"):
        hf.emit_ascendc(one_function("rsqrt"))


def test_an_op_with_no_lowering_is_a_located_error(monkeypatch):
    monkeypatch.delitem(decompose._REWRITES, vec.MapOp)
    with pytest.raises(hf.HFusionError, match=r":\d+:\d+: .*ascend910b does not support vec.map"):
        hf.emit_ascendc(one_function("abs"))
