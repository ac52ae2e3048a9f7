"""Every pass keeps a random program's values, and every stage is text that `compile` resumes."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.random_programs import ASCEND_TYPES, RandomProgram, SugaredProgram

import hfusion_py as hf
from hfusion_py.lowering.tile import TilePass

TENSOR_PASSES = (
    "hfusion-convert",
    "hfusion-simplify",
    "hfusion-expand-extensions",
    "hfusion-fuse-ops",
    "hfusion-split-matmuls",
    "hfusion-check-sizes",
    "hfusion-sink-into-concats",
)
VEC_PASSES = ("hfusion-to-vec", "vec-decompose", "vec-select", "vec-assign-buffers")


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def drawn(random, **options):
    program = RandomProgram(random, **options)
    return program, program.outcome(hf.compile(program.text, backend="reference"))


@seeded(80)
@given(st.randoms(use_true_random=True), st.sampled_from([7, 16, 50, 300, None]))
def test_values_hold_after_every_pass(random, tile):
    program, expected = drawn(random)
    text, module = program.text, hf.parse(program.text)
    for step in (*TENSOR_PASSES, *VEC_PASSES, TilePass(elements=tile)):
        before, text = text, hf.to_text(hf.run_passes(module, [step]))
        if text == before:
            continue
        module = hf.parse(text)
        assert hf.to_text(module) == text
        program.assert_same(hf.compile(module, backend="numpy"), expected)
        if step in TENSOR_PASSES:
            program.assert_same(hf.compile(module, backend="reference"), expected)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@seeded(200)
@given(st.randoms(use_true_random=True))
def test_backend_equals_the_reference(backend, random):
    if backend == "native":
        pytest.importorskip("llvmlite")
    program, expected = drawn(random, steps=16)
    program.assert_same(hf.compile(program.text, backend=backend), expected)


@seeded(40)
@given(st.randoms(use_true_random=True))
def test_vec_survives_the_generic_form(random):
    program, expected = drawn(random)
    tiled = hf.run_passes(hf.parse(program.text), "hfusion-to-vec,vec-tile")
    program.assert_same(hf.compile(hf.to_text(tiled, generic=True)), expected)


@seeded(30)
@given(st.randoms(use_true_random=True))
def test_sugared_programs_print_back_and_run(random):
    program = SugaredProgram(random)
    expected = program.outcome(hf.compile(program.text, backend="reference"))
    text = hf.to_text(hf.parse(hf.to_text(hf.parse(program.text), generic=True)))
    assert text == hf.to_text(hf.parse(program.text))
    program.assert_same(hf.compile(text, backend="numpy"), expected)
    program.assert_same(hf.compile(hf.to_text(hf.run_passes(text, "hfusion-desugar"))), expected)


@pytest.mark.filterwarnings("ignore:.*scalar loop")
@seeded(15)
@given(st.randoms(use_true_random=True))
def test_sugar_without_control_flow_lowers_for_ascend(random):
    program = SugaredProgram(random, ASCEND_TYPES, control_flow=False)
    expected = program.outcome(hf.compile(program.text, backend="reference"))
    program.assert_same(hf.compile(program.text, backend="numpy", target="ascend910b"), expected)
