"""Every function and cast, on every type and chip, run on the model against the one meaning."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support.accuracy import (
    assert_same,
    cast_inputs,
    cast_rules,
    operand_sets,
    special_values,
)
from support.vec_programs import FlatProgram, compile_quietly

import hfusion_py as hf
from hfusion_py.dialect import vec
from hfusion_py.numerics.casts import cast, cast_fault
from hfusion_py.numerics.compare import ulp_distance
from hfusion_py.numerics.elements import ELEMENTS, F32, I1
from hfusion_py.numerics.functions import FUNCTIONS, evaluate
from hfusion_py.targets.instructions import C_TYPES

TYPES = [ELEMENTS[name] for name in C_TYPES]
CHIPS = ["ascend910b", "ascend950"]
ON_310P = [element for element in TYPES if element.name not in ("bf16", "i64")]
CHIPS_AND_TYPES = [*product(CHIPS, TYPES), *product(["ascend310p"], ON_310P)]
LANES = 2500
"""Of each set of inputs. A type of 16 bits has too many values to run them all on the model."""
DIVISIONS = ["div", "mod", "floordivsi", "ceildivsi", "div_unsigned", "modui", "ceildivui"]


def sampled(sets):
    rng = np.random.default_rng(1)
    picks = [np.sort(rng.permutation(len(operands[0]))[:LANES]) for operands in sets]
    columns = zip(*sets, strict=True)
    return [np.concatenate([x[pick] for x, pick in zip(c, picks, strict=True)]) for c in columns]


# In f32, for the calls that no recipe repairs: the bound in ulp, and an input that comes near it.
STATED = {
    "sinh": (25, 51.292747),
    "cosh": (42, -63.768253),
    "erf": (8, 3.851106),
    "lgamma": (500, 5.526014),
    "powf": (160, 2.0406893e38),
}


def allowed_ulps(name, target, dtype):
    if dtype != F32.dtype:
        return 1
    if name == "tan":
        return 6
    is_precise = target == "ascend950" and name == "lgamma"
    return STATED[name][0] if name in STATED and not is_precise else 4


def assert_meets_promise(name, target, actual, *operands):
    with np.errstate(all="ignore"):
        expected = np.broadcast_to(evaluate(name, *operands), actual.shape)
        if FUNCTIONS[name].exact:
            assert_same(actual, expected, *operands)
            return
        wrong = ulp_distance(actual, expected) > allowed_ulps(name, target, expected.dtype)
        wrong |= (actual == 0) & (expected == 0) & (np.signbit(actual) != np.signbit(expected))
        x, got, want = (one.astype(np.float32) for one in (operands[0], actual, expected))
        if name == "lgamma":
            near = 2e-6 if target == "ascend950" else 2e-4
            wrong &= ~((x > -10) & (x < -2) & (np.abs(got - want) <= near))
    first = [np.broadcast_to(x, wrong.shape)[wrong][:3] for x in (*operands, actual, expected)]
    assert not wrong.any(), f"{name}: {first}"


def operand_names(row):
    return ["c", "x", "y"] if row.name == "select" else ["x", "y", "x"][: row.arity]


@pytest.mark.parametrize(("target", "element"), CHIPS_AND_TYPES, ids=str)
def test_every_function(target, element):
    rows = [row for row in FUNCTIONS.values() if row.accepts(element)]
    program = FlatProgram({"c": I1, "x": element, "y": element})
    for row in rows:
        program.add(f"vec.map {row.name}", operand_names(row), row.result(element))
    inputs = dict(zip("cxy", sampled(operand_sets("select", element)), strict=True))
    for backend in ("ascendc-sim", "numpy")[: 1 + (target == CHIPS[0])]:
        results = compile_quietly(program.text(target), target, backend)(*inputs.values())
        for row, result in zip(rows, results, strict=True):
            operands = [inputs[name] for name in operand_names(row)]
            if backend == "ascendc-sim" or row.exact:
                assert_meets_promise(row.name, target, result, *operands)


@pytest.mark.parametrize("target", [*CHIPS, "ascend310p"])
def test_inexact_functions_hold_to_their_bounds_between_the_special_values(target):
    names = [n for n, row in FUNCTIONS.items() if row.accepts(F32) and not row.exact]
    program = FlatProgram({"x": F32, "y": F32})
    for name in names:
        program.add(f"vec.map {name}", operand_names(FUNCTIONS[name]), F32)
    rng, ones = np.random.default_rng(2), 1 + 2.0 ** -np.arange(1, 24)
    sizes = [np.exp(rng.uniform(-12, 12, 3000)), rng.uniform(0, 3, 3000), ones, 2 - ones]
    x = np.concatenate([*sizes, [1e-8, 1e-25, 88.5, *(abs(x) for _, x in STATED.values())]])
    x = np.concatenate([x, -x]).astype(np.float32)
    y = rng.choice(np.float32([1e-24, 0.99, -1, 2.5, 7]), len(x))
    y[np.abs(x) > 1e37] = 0.99
    results = compile_quietly(program.text(target), target)(x, y)
    for name, result in zip(names, results, strict=True):
        operands = (x, y, x)[: FUNCTIONS[name].arity]
        assert_meets_promise(name, target, result, *operands)
        if name in STATED and target == "ascend910b":
            bound, worst = STATED[name]
            with np.errstate(all="ignore"):
                errors = ulp_distance(result, evaluate(name, *operands))
            assert errors[x == np.float32(worst)][0] > bound / 4, name


def test_the_support_page_states_those_bounds():
    page = (Path(__file__).parents[2] / "docs/reference/ascend-support.md").read_text()
    for name, (bound, _) in STATED.items():
        call = "Power" if name == "powf" else name.title()
        assert re.search(rf"(?m)^\| `{call}` \|.* {bound} ulp", page), name


SCALAR_FORMS = {
    "f32": ["sub", "div", "maxnumf", "powf", "vlt", "vne", "copysign", "mod", "atan2", "select"],
    "bf16": ["sub", "powf", "vge", "copysign", "select"],
    "f16": ["sub", "powf", "mod"],
    "i32": ["sub", "shli", "shrsi", "powi", "floordivsi", "modui", "vult", "vxor", "select"],
    "i8": ["mul", "shrui", "powi", "vand", "vle", "select"],
    "i64": ["sub", "shli", "div", "vor", "vlt", "select"],
    "i1": ["vne", "vand", "select"],
}


@pytest.mark.parametrize("name", SCALAR_FORMS)
@pytest.mark.parametrize("target", CHIPS)
def test_a_scalar_on_either_side(target, name):
    """As an argument, which the host passes; as a constant, which recipes fold; and on both."""
    element = ELEMENTS[name]
    values = special_values(element)
    constants = {
        f'"{vec.ConstantOp(v, element).literal.data}"': v for v in map(np.array, values[[1, -2]])
    }
    program = FlatProgram({"c": I1, "x": element}, {"s": element})
    first, second = constants
    cases = [
        (function, ["c"] * (function == "select") + pair)
        for function in SCALAR_FORMS[name]
        for pair in (["x", "s"], ["s", "x"], ["s", "s"], ["x", first], [second, "x"])
    ]
    for function, operands in cases:
        program.add(f"vec.map {function}", operands, FUNCTIONS[function].result(element))
    run = compile_quietly(program.text(target), target)
    condition = np.arange(len(values)) % 3 == 0
    for scalar in map(np.array, values[::3]):
        known = {"c": condition, "x": values, "s": scalar, **constants}
        for (function, operands), result in zip(cases, run(condition, values, scalar), strict=True):
            assert_meets_promise(function, target, result, *(known[x] for x in operands))


@pytest.mark.parametrize("name", ["i16", "i32", "f16"])
def test_division_does_not_rest_on_an_exact_div(name):
    element = ELEMENTS[name]
    functions = [*DIVISIONS, "gcd"] if element.is_int else ["mod"]
    program = FlatProgram({"x": element, "y": element})
    for function in functions:
        program.add(f"vec.map {function}", ["x", "y"], element)
    x, y = sampled(operand_sets("div", element))
    if element.is_int:  # Divisors of every length, and dividends at and beside their multiples.
        y = np.concatenate([y, short := y >> (x % element.bits)])
        x = np.concatenate([x, evaluate("div", x, short) * short - (x % 3 == 0)])
    run = compile_quietly(program.text("ascend910b"), "ascend910b")
    for run._executable.division_error in -1, 1:
        results = run(x, y)
        for function, result in zip(
            functions, results if element.is_int else [results], strict=True
        ):
            assert_same(result, evaluate(function, x, y), x, y)


def rule_text(rule):
    flags = [name for name in ("saturate", "from_unsigned", "to_unsigned") if getattr(rule, name)]
    return '"' + " ".join([rule.mode, *flags]) + '"'


@pytest.mark.parametrize(("target", "source"), CHIPS_AND_TYPES, ids=str)
def test_every_cast(target, source):
    cases = [
        (to, rule)
        for to in (TYPES if target in CHIPS else ON_310P)
        for rule in (cast_rules(source, to)[:1] if I1 in (source, to) else cast_rules(source, to))
        if not cast_fault(source, to, rule)
        # The chips differ only in their integer calls, so the 950 need not repeat each mode.
        and (target == CHIPS[0] or rule.mode in ("rint", "odd"))
        and (target in CHIPS or rule.mode == "rint" or (source.name, to) != ("i32", F32))
    ]
    program = FlatProgram({"x": source})
    for to, rule in cases:
        program.add(f"vec.cast {rule_text(rule)}", ["x"], to)
    (x,) = sampled([[one] for one in (special_values(source), *cast_inputs(source, 300))])
    results = compile_quietly(program.text(target), target)(x)
    for (to, rule), result in zip(cases, results, strict=True):
        assert_same(result, cast(x, to, rule), x, np.array(f"to {to} by {rule}"))


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_shorter_recipes_hold_for_every_16_bit_value(name):
    element, functions = ELEMENTS[name], ["exp2", "expm1", "log1p", "tanh"]
    program = FlatProgram({"x": element})
    for function in functions:
        program.add(f"vec.map {function}", ["x"], element)
    x = np.arange(1 << 16, dtype=np.uint16).view(element.dtype)
    results = compile_quietly(program.text(CHIPS[0]), CHIPS[0])(x)
    for function, result in zip(functions, results, strict=True):
        assert_meets_promise(function, CHIPS[0], result, x)


def test_a_power_with_a_constant_keeps_its_special_cases():
    numbers = np.float32([2.5, 0.25, 1, 3, -1.5, 0, np.inf])
    constants = {f'"{vec.ConstantOp(np.array(n), F32).literal.data}"': n for n in numbers}
    cases = [pair for constant in constants for pair in (["x", constant], [constant, "x"])]
    program = FlatProgram({"x": F32})
    for operands in cases:
        program.add("vec.map powf", operands, F32)
    known = {"x": special_values(F32), **{text: np.array(n) for text, n in constants.items()}}
    results = compile_quietly(program.text(CHIPS[0]), CHIPS[0])(known["x"])
    for operands, result in zip(cases, results, strict=True):
        assert_meets_promise("powf", CHIPS[0], result, *(known[x] for x in operands))


def test_only_a_rounding_that_changes_nothing_is_dropped():
    def casts(function):
        module = hf.jit(function).trace("bf16[N]", "bf16[N]")
        x, y = np.random.default_rng(0).normal(size=(2, 999)).astype(ELEMENTS["bf16"].dtype)
        found = hf.compile(module, backend="numpy", target=CHIPS[0])(x, y)
        np.testing.assert_array_equal(found, function(x, y))
        return hf.to_text(
            hf.run_passes(module, "hfusion-to-vec,vec-decompose", target=CHIPS[0])
        ).count("vec.cast")

    assert casts(lambda x, y: np.maximum(-abs(x), y) * y) == 3
    assert casts(lambda x, y: np.maximum(x * x, y) * y) == 5
