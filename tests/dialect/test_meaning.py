"""`expand` gives each spelling its meaning, and built ops say what they were asked to."""

import itertools
import math
import operator

import numpy as np
import pytest
from support.programs_in_text import function, only, structured
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.asm import parse_module, print_module
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.ops_by_function import function_op
from hfusion_py.dialect.types import element_of, shape_of
from hfusion_py.dialect.upstream import arith, tensor
from hfusion_py.dialect.verify import verify_module
from hfusion_py.numerics import casts
from hfusion_py.numerics.elements import F32, I1, I8, I32
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.functions import FUNCTIONS, evaluate

NAN, INF = math.nan, math.inf
BITS = ([0, 0, 1, 1], [0, 1, 0, 1])


def compute(op, *inputs):
    arrays = [
        np.array(x).astype(element_of(v.type).dtype) for x, v in zip(inputs, op.ins, strict=True)
    ]
    result = op.expand(ArrayEmitter(), arrays)
    assert result.dtype == op.element.dtype
    return result


def run(text, *inputs):
    op = next(op for op in parse_module(text).walk() if isinstance(op, ElementwiseOp))
    return compute(op, *inputs).tolist()


@pytest.mark.parametrize(
    ("op", "types", "inputs", "expected"),
    [
        ("linalg.copy", "i1 i32", [[0, 1]], [0, -1]),
        ("linalg.copy cast=cast_unsigned", "i1 f32", [[0, 1]], [0, 1]),
        ("linalg.copy cast=cast_unsigned", "i8 i32", [[-1]], [255]),
        ("linalg.copy", "f32 i32", [[1.9, -1.9]], [1, -1]),
        ("linalg.copy", "f32 f32", [[1.5]], [1.5]),
        ("linalg.copy", "i32 i1", [[2, 3]], [0, 1]),
        ("linalg.abs", "i32 i32", [[-3]], [3]),
        ("linalg.elemwise_binary fun=max_unsigned", "f32 f32 f32", [[-1], [1]], [1]),
        ("linalg.add", "i1 i1 i1", BITS, [0, 1, 1, 1]),
        ("hfusion.elemwise_unary cast=bitcast", "i32 f32", [[0x40800000]], [2]),
        ("hfusion.cast", "f32 f32", [[1.5, 2.5]], [2, 2]),
        ("hfusion.cast", "i32 i1", [[0, 2]], [0, 1]),
        ("hfusion.cast", "i1 i32", [[1]], [1]),
        ("hfusion.cast", "f32 i8", [[200]], [-56]),
        ("hfusion.cast enable_overflow=false", "f32 i8", [[200]], [127]),
        (
            "hfusion.cast enable_overflow=false round_mode=truncwithoverflow",
            "f32 i8",
            [[200.9]],
            [-56],
        ),
        ("hfusion.cast enable_saturate=true unsigned_mode=si2ui", "i32 i8", [[-5, 300]], [0, -1]),
    ],
)
def test_structured(op, types, inputs, expected):
    *ins, out = types.split()
    assert run(structured(op, ins, out), *inputs) == expected


@pytest.mark.parametrize(
    ("op", "type", "inputs", "expected"),
    [
        ("arith.addi %a, %b : i1", "i1", BITS, [0, 1, 1, 0]),
        ("arith.maxsi %a, %b : i1", "i1", BITS, [0, 0, 0, 1]),
        ("arith.cmpi slt, %a, %b : i1", "i1", BITS, [0, 0, 1, 0]),
        ("arith.cmpi ult, %a, %b : i1", "i1", BITS, [0, 1, 0, 0]),
        ("arith.cmpi uge, %a, %b : i8", "i8", [[-1, 1], [1, -1]], [1, 0]),
        ("arith.remsi %a, %b : index", "index", [[-7], [2]], [-1]),
        ("arith.sitofp %a : i1 to f32", "i1", [[1]], [-1]),
        ("arith.index_castui %a : i8 to index", "i8", [[-1]], [255]),
        ("arith.truncf %a upward : f32 to f16", "f32", [[2048.5]], [2050]),
        ("math.roundeven %a : f32", "f32", [[2.5, -1.5]], [2, -2]),
        ("math.trunc %a : f32", "f32", [[-1.5]], [-1]),
        ("hfusion.isinf %a : f32 -> i1", "f32", [[-INF, NAN, 3e38]], [1, 0, 0]),
        ("hfusion.isfinite %a : f8E4M3FN -> i1", "f8E4M3FN", [[448.0, NAN]], [1, 0]),
    ],
)
def test_scalar(op, type, inputs, expected):
    assert run(function(f"%r = {op}", f"%a: {type}, %b: {type}"), *inputs) == expected


@pytest.mark.parametrize("predicate", arith.CmpfOp.PREDICATES)
def test_cmpf(predicate):
    def expected(a, b):
        unordered = math.isnan(a) or math.isnan(b)
        special = {"false": False, "true": True, "ord": not unordered, "uno": unordered}
        if predicate in special:
            return special[predicate]
        return predicate[0] == "u" if unordered else getattr(operator, predicate[1:])(a, b)

    pairs = list(itertools.product([1.0, 2.0, NAN], repeat=2))
    text = function(f"%r = arith.cmpf {predicate}, %s, %s : f32")
    assert run(text, *zip(*pairs, strict=True)) == [expected(*pair) for pair in pairs]


def test_a_sum_of_bits_in_a_reduction_is_any():
    text = structured("linalg.reduce { arith.addi }", ["i1"], "tensor<i1>")
    assert run(text.replace("\nreturn", "dimensions = [0] return"), *BITS) == [0, 1, 1, 1]


def test_a_mark_makes_a_cast_saturate():
    mark = 'annotation.mark %r {overflow_mode = "saturate"} : tensor<4xi8>'
    text = structured("hfusion.cast", ["f32"], "i8").replace("return", f"{mark} return")
    assert run(text, [200]) == [127]


@pytest.mark.parametrize(("type", "combiner"), [("f32", "maxf"), ("i32", "max_signed")])
def test_atomic_combiner(type, combiner):
    text = structured("hfusion.store atomic_kind=max", [type], type)
    assert only(text, hfusion.StoreOp).combiner == combiner


@pytest.mark.parametrize(("source", "to"), [(I32, I8), (I8, I32), (I8, I8), (F32, I8), (I8, F32)])
def test_a_cast_built_from_a_rule_follows_it(source, to):
    values = np.array([-200.5, -1, 0, 100.5, 200, 300]).astype(np.int32 if source.is_int else "f")
    values = values.astype(source.dtype)
    before, after = (tensor.EmptyOp([6], element).results[0] for element in (source, to))
    assert hfusion.CastOp(before, after).properties == {}
    for flags in itertools.product([False, True], repeat=3):
        rule = CastRule(RoundMode.CEIL, *flags)
        built = hfusion.CastOp(before, after, rule)
        assert compute(built, values).tolist() == casts.cast(values, to, rule).tolist()


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"fma"}))
def test_every_function_has_an_op_with_a_generic_form(name):
    row = FUNCTIONS[name]
    for element in filter(row.accepts, (F32, I32, I1)):
        elements = [I1, element, element] if name == "select" else [element] * row.arity
        *ins, init = empties = [tensor.EmptyOp([2], e) for e in (*elements, row.result(element))]
        op = function_op(name, [empty.results[0] for empty in ins], init.results[0])
        module = ModuleOp([*empties, op])
        assert parse_module(print_module(module, generic=True)).is_structurally_equivalent(module)
        arrays = [np.array([0, 1]).astype(e.dtype) for e in elements]
        assert compute(op, *arrays).tobytes() == evaluate(name, *arrays).tobytes()


def test_constructors_infer_their_types():
    size, zero = arith.ConstantOp.of(3, tensor.INDEX), arith.ConstantOp.of(0, F32)
    empty = tensor.EmptyOp([size.results[0], 8], F32)
    source = empty.results[0]
    ops = {
        tensor.CollapseShapeOp(source, [[0, 1]]): (None,),
        tensor.ExpandShapeOp(source, [[0], [1, 2]], [size.results[0], 2, 4]): (None, 2, 4),
        tensor.ExtractSliceOp(source, [0, 0], [1, 4], [1, 2]): (1, 4),
        tensor.ConcatOp([source, source], 1): (None, 16),
        tensor.PadOp(source, [0, 1], [0, 2], zero.results[0]): (None, 11),
    }
    verify_module(ModuleOp([size, zero, empty, *ops]))
    assert [shape_of(op.results[0].type) for op in ops] == list(ops.values())


@pytest.mark.parametrize(
    ("expr", "expected"),
    [("s0 * d0 - 2 * d0", -7), ("d0 floordiv s0", -3), ("d0 ceildiv s0", -2), ("d0 mod s0", 2)],
)
def test_affine_maps_scale_by_symbols(expr, expected):
    text = function(f"%r = affine.apply affine_map<(d0)[s0] -> ({expr})>(%i)[%i]")
    assert only(print_module(parse_module(text)), "affine.apply").evaluate([-7, 3]) == expected
