"""Every function, from text through the numpy backend, against the reference."""

import pytest
from support.accuracy import assert_accurate, operand_sets
from support.programs import Writer

import hfusion_py as hf
from hfusion_py.numerics.elements import BF16, F16, F32, I8, I32
from hfusion_py.numerics.functions import FUNCTIONS, evaluate

CASES = [
    pytest.param(name, element, id=f"{name}-{element}")
    for name, function in FUNCTIONS.items()
    for element in (F16, BF16, F32, I8, I32)
    if name != "select" and function.accepts(element)
]


@pytest.mark.parametrize(("name", "element"), CASES)
def test_function(name, element):
    writer = Writer()
    operands = [writer.arg(element.name, (1,), (True,)) for _ in range(FUNCTIONS[name].arity)]
    program = hf.compile(writer.text(writer.apply(name, *operands)), backend="numpy")
    for arrays in operand_sets(name, element):
        assert_accurate(name, program(*arrays), evaluate(name, *arrays), *arrays)
