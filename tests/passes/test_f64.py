"""f64 that changes no bit is narrowed; the rest only on request."""

import numpy as np
import pytest
from support.accuracy import special_values
from support.programs_in_text import returning
from support.stages import assert_gives

import hfusion_py as hf
from hfusion_py.numerics.elements import F32

S, D, B = "tensor<?xf32>", "tensor<?xf64>", "tensor<?xi1>"
NEAR = [np.nextafter(np.float32(0.1), np.float32(side)) for side in (0, 0.1, 1)]
VALUES = np.append(special_values(F32), np.float32([*NEAR, 1 / 3, 1e-30]))
X, Y = (side.ravel() for side in np.meshgrid(VALUES, VALUES))
with np.errstate(invalid="ignore"):
    A, C = X.astype(float), Y.astype(float)


def program(steps, result=S, constant="0.1"):
    """`steps` take %a and %c, which are widened arguments, and the f64 constant %k."""
    body = f"""%a = arith.extf %x : {S} to {D}  %c = arith.extf %y : {S} to {D}
      %number = arith.constant {constant} : f64
      %k = linalg.fill ins(%number : f64) outs(%a : {D}) -> {D}
      {steps}"""
    if result == S:
        body += f"\n%r = arith.truncf %w : {D} to {S}"
    return returning(f"%x: {S}, %y: {S}", body, result)


def has_f64(text):
    return "f64" in hf.to_text(hf.run_passes(text, "hfusion-convert,hfusion-simplify"))


@pytest.mark.parametrize("constant", ["0.1", "-1.0e300"])
def test_a_compare_with_any_constant(constant):
    tests = {"ogt": np.greater, "oge": np.greater_equal, "oeq": np.equal, "une": np.not_equal}
    for predicate, test in tests.items():
        for operands, order in ("%a, %k", 1), ("%k, %a", -1):
            text = program(f"%r = arith.cmpf {predicate}, {operands} : {D}", B, constant)
            assert_gives(text, [X, Y], [test(*[A, float(constant)][::order])])
            assert not has_f64(text)


@pytest.mark.parametrize(
    ("steps", "meaning", "stays"),
    [
        (f"%w = arith.divf %a, %c : {D}", lambda: A / C, False),
        (f"%w = math.floor %a : {D}", lambda: np.floor(A), False),
        (
            f"""%p = arith.mulf %a, %c : {D}  %t = arith.cmpf olt, %a, %c : {D}
            %w = arith.select %t, %p, %k : {B}, {D}""",
            lambda: np.where(A < C, A * C, 0.1),
            False,
        ),
        (f"%w = arith.mulf %a, %k : {D}", lambda: A * 0.1, True),
        (f"%p = arith.mulf %a, %c : {D}  %w = arith.subf %p, %a : {D}", lambda: A * C - A, True),
        (
            f"""%p = arith.addf %a, %c : {D}  %t = arith.cmpf ogt, %p, %a : {D}
            %w = arith.select %t, %a, %c : {B}, {D}""",
            lambda: np.where(A + C > A, A, C),
            True,
        ),
    ],
)
def test_arithmetic_is_narrowed_only_where_it_rounds_once(steps, meaning, stays):
    with np.errstate(all="ignore"):
        assert_gives(program(steps), [X, Y], [meaning().astype(np.float32)])
    assert has_f64(program(steps)) == stays


def test_ascend_names_the_pass_that_narrows_the_rest():
    text = program(f"%p = arith.mulf %a, %c : {D}  %w = arith.addf %p, %k : {D}")
    with pytest.raises(hf.HFusionError, match="hfusion-downgrade-fp64"):
        hf.emit_ascendc(text)
    for before in "", "hfusion-convert,":
        narrowed = hf.run_passes(text, f"{before}hfusion-downgrade-fp64")
        hf.emit_ascendc(narrowed)
        with np.errstate(all="ignore"):
            assert_gives(hf.to_text(narrowed), [X, Y], [X * Y + np.float32(0.1)])


def test_downgrade_narrows_signatures_and_keeps_constants_finite():
    body = """%k = arith.constant -1.0e300 : f64
      linalg.fill ins(%k : f64) outs(%m : memref<2xf64>)
      %r = math.absf %x : f64"""
    text = hf.to_text(
        hf.run_passes(
            returning("%m: memref<2xf64>, %x: f64", body, "f64"), "hfusion-downgrade-fp64"
        )
    )
    lowest = np.full(2, np.finfo(np.float32).min)
    assert_gives(text, [np.zeros(2, np.float32), np.float32(-3)], [np.float32(3), lowest])
    with pytest.raises(hf.HFusionError, match=r":2:.*needs all 64 bits"):
        text = returning("%x: f64", "%r = arith.bitcast %x : f64 to i64", "i64")
        hf.run_passes(text, "hfusion-downgrade-fp64")
