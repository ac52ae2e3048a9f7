"""Constants keep every bit through the text."""

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect.asm import parse_module, print_module
from hfusion_py.dialect.types import tensor_type
from hfusion_py.dialect.upstream.arith import ConstantOp
from hfusion_py.numerics.elements import ELEMENTS, I8


def read(literal):
    return parse_module(f"%c = arith.constant {literal}").ops.first.array


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ("dense<0xFF800000> : tensor<2xf32>", np.float32(-np.inf)),
        ("dense<[0.0, -0.0]> : tensor<2xf32>", np.float32([0.0, -0.0])),
        ("dense<[[1, 255], [-3, 0x10]]> : tensor<2x2xi8>", np.int8([[1, -1], [-3, 16]])),
        ('dense<"0x0D01"> : tensor<9xi1>', np.bool_([1, 0, 1, 1, 0, 0, 0, 0, 1])),
        ('dense<"0x0000803F"> : tensor<5xf32>', np.float32(1)),
        ("dense<> : tensor<0x3xf32>", np.zeros((0, 3), np.float32)),
        ("dense<1.5> : tensor<65536x65536xf32>", np.float32(1.5)),
        ("0x7F800001 : f32", np.uint32(0x7F800001).view(np.float32)),
        ("1.0e10 : f16", np.float16(np.inf)),
        ("1.00390625001 : bf16", np.array(1.0078125, ELEMENTS["bf16"].dtype)),
        ("true", np.True_),
        ("-1 : index", np.int64(-1)),
    ],
)
def test_literals(literal, expected):
    array = read(literal)
    assert (array.dtype, array.shape) == (expected.dtype, expected.shape)
    assert array.tobytes() == expected.tobytes()


@pytest.mark.parametrize("element", ELEMENTS.values(), ids=str)
def test_any_bits_survive_printing(element):
    data = np.random.default_rng(0).integers(0, 2 if element.is_bool else 256, 400 * element.bytes)
    values = data.astype(np.uint8).view(element.dtype)
    cases = [(values[i, ...], element) for i in range(400)]
    cases += [(values[:n].reshape(2, -1), tensor_type((2, n // 2), element)) for n in (100, 400)]
    text = print_module(ModuleOp([ConstantOp.of(value, type) for value, type in cases]))
    for op, (value, _) in zip(parse_module(text).ops, cases, strict=True):
        assert op.array.tobytes() == value.tobytes()


def test_a_number_keeps_its_low_bits():
    assert ConstantOp.of(200, tensor_type([3], I8)).array == -56
