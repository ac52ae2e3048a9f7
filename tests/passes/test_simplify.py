"""Whatever simplify drops or folds, the bits stay."""

import numpy as np
import pytest
from support.stages import entry, outputs

import hfusion_py as hf
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.compare import same_bits
from hfusion_py.numerics.elements import ELEMENTS

FLOATS = "addf subf mulf divf maximumf minnumf remf"
INTS = "addi subi muli divsi divui floordivsi ceildivsi andi ori xori shli shrsi shrui maxsi minui"
VALUES = {
    "f16": [-np.inf, -1.5, -0.0, 0.0, 6e-8, np.inf, np.nan],
    "i8": [-128, -1, 0, 1, 127],
    "i1": [0, 1],
}
CONSTANTS = {"f16": ["0.0", "-0.0", "1.0"], "i8": ["0", "1", "-1"], "i1": ["false", "true"]}


def array(element):
    return np.array([scalar(number, ELEMENTS[element]) for number in VALUES[element]])


@pytest.mark.parametrize("element", VALUES)
@pytest.mark.parametrize("pipeline", ["hfusion-simplify", "hfusion-convert,hfusion-simplify"])
def test_every_op_with_every_special_operand(element, pipeline):
    x, type = array(element), f"tensor<{len(VALUES[element])}x{element}>"
    lines = [
        f"%c{n} = arith.constant dense<{c}> : {type}" for n, c in enumerate(CONSTANTS[element])
    ]
    operands = ["%x", *(line.split()[0] for line in lines)]
    ops = (FLOATS if element == "f16" else INTS).split()
    steps = [f"arith.{op} {a}, {b}" for op in ops for a in operands for b in operands]
    lines += [f"%{n} = {step} : {type}" for n, step in enumerate(steps)]
    types, names = ", ".join([type] * len(steps)), ", ".join(f"%{n}" for n in range(len(steps)))
    body = "\n".join(lines)
    module = hf.parse(
        f"func.func @f(%x: {type}) -> ({types}) {{ {body} return {names} : {types} }}"
    )
    simplified = hf.run_passes(module, pipeline)
    assert len(set(entry(simplified).get_return_op().operands)) < len(steps) / 2
    for step, before, after in zip(steps, outputs(module, x), outputs(simplified, x), strict=True):
        assert same_bits(before, after), step


@pytest.mark.parametrize("element", VALUES)
@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_expanding_sign_keeps_its_values(element, kind):
    type = f"{kind}<?x{element}>"
    sign = f"hfusion.elemwise_unary {{fun = #hfusion.unary_fn<sign>}} ins(%x : {type})"
    module = hf.parse(
        f"func.func @f(%x: {type}) -> {type} {{ %r = {sign} outs(%x : {type}) return %r : {type} }}"
        if kind == "tensor"
        else f"func.func @f(%x: {type}) {{ {sign} outs(%x : {type}) return }}"
    )
    expanded = hf.run_passes(module, "hfusion-expand-extensions")
    assert "sign" not in hf.to_text(expanded)
    expected = {"f16": [-1, -1, 0, 0, 1, 1, 0], "i8": [-1, -1, 0, 1, 1], "i1": [0, 1]}[element]
    (result,) = outputs(expanded, array(element))
    assert same_bits(result, np.array(expected, ELEMENTS[element].dtype))


def test_expanding_gcd_keeps_its_values():
    x, y = (grid.astype(np.int8) for grid in np.mgrid[-128:128, -128:128])
    module = hf.jit(lambda x, y: np.gcd(x, y)).trace(x, y)
    expanded = hf.run_passes(module, "hfusion-expand-extensions")
    assert "gcd" not in hf.to_text(expanded)
    assert same_bits(hf.compile(expanded, backend="reference")(x, y), np.gcd(x, y))
