"""Reading and printing: the three spellings, locations, and modules built from stock classes."""

import random
import re
import warnings
from pathlib import Path

import pytest
from support.programs_in_text import function, only, structured
from xdsl.context import Context
from xdsl.dialects import arith as stock_arith
from xdsl.dialects import builtin, func
from xdsl.ir import Block, Region
from xdsl.parser import Parser

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.asm import adopt, parse_module, print_module
from hfusion_py.dialect.context import load_dialect
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.upstream import arith, linalg
from hfusion_py.dialect.verify import verify_module
from hfusion_py.errors import HFusionError, HFusionWarning, Location

EVERY_OP = Path(__file__).with_name("every_op.mlir").read_text()


def test_prints_what_it_read():
    assert print_module(parse_module(EVERY_OP)) == EVERY_OP


MORE_OPS = Path(__file__).with_name("more_ops.mlir").read_text()


def test_the_ops_that_index_and_order_print_as_read_in_both_forms():
    module = parse_module(MORE_OPS)
    assert print_module(module) == MORE_OPS
    assert parse_module(print_module(module, generic=True)).is_structurally_equivalent(module)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("flip_axis = 1 -> tensor<4x6", "flip_axis = 1 -> tensor<6x4", "the shape [4, 6]"),
        ("channel<1>", "channel<2>", "gives channel 0, channel 1"),
        ("%p, 4 :", "%p, 5 :", "5 bins do not make"),
        ("dimension(1)", "dimension(2)", "has no dimension 2"),
        ("sort_axis = 1", "sort_axis = 0", "only along the last axis"),
        ("cum_dims = [1]", "cum_dims = [0, 1]", "along one dimension"),
        ('"why" %m : tensor<4x6xi1>', '"why" %x : tensor<4x6xf32>', "must be of integers"),
        ("%m : tensor<4xi1>, %x : tensor<4xf32>) outs(%0", "%m : tensor<4xi1>) outs(%0", "sizes"),
        ("i32], [%l, %l : i64, i64]) outs", "i32], [%l : i64]) outs", "sizes"),
        (
            "%l : i64, [%n, %n : i32, i32], [%l",
            "%x : tensor<4xf32>, [%n, %n : i32, i32], [%l",
            "i32 or i64",
        ),
    ],
)
def test_a_wrong_op_that_indexes_or_orders_is_refused_at_its_line(right, wrong, message):
    with pytest.raises(HFusionError) as caught:
        parse_module(MORE_OPS.replace(right, wrong, 1))
    assert message in caught.value.message
    assert caught.value.location.line == MORE_OPS[: MORE_OPS.index(right)].count("\n") + 1


def test_generic_form_keeps_the_module_and_its_locations():
    module = parse_module(EVERY_OP, "\N{CJK UNIFIED IDEOGRAPH-6838}.mlir")
    again = parse_module(print_module(module, generic=True, debuginfo=True))
    assert again.is_structurally_equivalent(module)
    assert list(map(location_of, again.walk())) == list(map(location_of, module.walk()))


def test_generic_form_spells_out_the_region():
    module = parse_module(structured("hfusion.elemwise_unary unary_fn=rec", ["f16"], "f32"))
    text = print_module(module, generic=True)
    assert "operandSegmentSizes = array<i32: 1, 1>" in text
    assert text.index('"arith.extf"') < text.index('"arith.divf"') < text.index('"linalg.yield"')


def test_generic_form_takes_its_meaning_from_attributes_not_the_region():
    text = """%r = "hfusion.elemwise_unary"(%x, %x) <{fun = #hfusion.unary_fn<relu>}> ({
      ^bb0(%a: f32, %b: f32):  // a stray ) in a comment
        %c = "mathExt.other"(%a) {s = ")"} : (f32) -> f32
        "linalg.yield"(%c) : (f32) -> ()
      }) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>"""
    op = only(function(text), hfusion.ElemwiseUnaryOp)
    assert (op.function, op.regions) == ("relu", ())


@pytest.mark.parametrize(
    ("op", "trailing", "printed"),
    [
        ("elemwise_unary", "unary_fn = <rsqrt>", "{fun = #hfusion.unary_fn<rsqrt>}"),
        ("elemwise_unary", "unary_fn = RELU", "{fun = #hfusion.unary_fn<relu>}"),
        ("cast", "round_mode = <FLOOR>", "{round_mode = #hfusion.round_mode<floor>}"),
        ("cast", "-> tensor<4xf32> enable_overflow = false", "{enable_overflow = false}"),
    ],
)
def test_the_guides_spelling(op, trailing, printed):
    operands = "ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>)"
    text = print_module(parse_module(function(f"%r = hfusion.{op} {operands} {trailing}")))
    assert f"hfusion.{op} {printed} {operands} -> tensor<4xf32>" in text


def test_the_guides_vadd_is_linalgs_add():
    text = structured(
        "hfusion.elemwise_binary binary_fn=<vadd> cast=<cast_unsigned>", ["i8"] * 2, "i32"
    )
    op = only(text, linalg.ElemwiseBinaryOp)
    assert (op.function, op.setting("cast")) == ("add", "cast_unsigned")
    assert op.ins[0].uses.get_length() == 1


def test_warns_of_attributes_that_the_vendor_ignores():
    line = "{mode = #hfusion.round_mode<ceil>} ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>)"
    with pytest.warns(HFusionWarning, match="'round_mode' is rint") as caught:
        parse_module(function("\n".join(f"%{n} = hfusion.cast {line}" for n in "abc")))
    assert [warning.message.location.line for warning in caught] == [2, 3, 4]
    text = structured("hfusion.elemwise_unary {unary_fn = #hfusion.unary_fn<sin>}", ["f32"], "f32")
    with pytest.warns(HFusionWarning, match="would ignore"):
        assert only(text, hfusion.ElemwiseUnaryOp).function == "sin"


def test_short_reduce_passes_the_accumulator_first():
    body = only(EVERY_OP, linalg.ReduceOp).body.block
    assert tuple(body.first_op.operands) == tuple(reversed(body.args))


def test_every_op_is_located_at_its_name_even_when_cloned():
    lines = EVERY_OP.splitlines()
    for op in parse_module(EVERY_OP, "f.mlir", first_line=10).clone().walk():
        file, line, column = location_of(op)
        implied = op.parent_op() is not None and location_of(op.parent_op()) == location_of(op)
        written = lines[line - 10][column - 1 :]
        assert file == "f.mlir"
        assert implied or written.startswith((op.name, op.name.partition(".")[2]))


def test_locations_may_be_aliases_defined_later():
    text = function("%a = math.exp %x : tensor<4xf32> loc(#b)") + (
        '\n#a = loc("kernel.py":7:3)\n#b = loc("exp"(#a))'
    )
    assert location_of(only(text, "math.exp")) == Location("kernel.py", 7, 3)


def test_repeated_lines_get_their_own_operands_and_checks():
    lines = [f"%v{i + 1} = arith.subf %v{i}, %y : tensor<4xf32>" for i in range(5)]
    lines[0] = "%v1 = arith.subf %y, %y : tensor<4xf32>"
    module = parse_module(function("\n".join(lines)))
    assert "%v4 = arith.subf %v3, %y" in print_module(module)
    for old, new, message in (
        ("%v3, %y", "%v3, %s", "has the type f32"),
        ("%v4 =", "%v2 =", "already"),
    ):
        with pytest.raises(HFusionError, match=f":5:.*{message}"):
            parse_module(function("\n".join(lines).replace(old, new)))


def test_printed_names_never_collide():
    names = ["a", "a_1", "a_1_1", "_1", "0"]
    text = function("\n".join(f"%{name} = math.exp %s : f32" for name in names))
    once = print_module(parse_module(text))
    assert print_module(parse_module(once)) == once


def test_unregistered_ops_are_kept_on_request():
    text = function('%r = "my.op"(%s) {a = #my.attr<1>} : (f32) -> f32')
    module = adopt(parse_module(text, allow_unregistered=True))
    assert '"my.op"(%s) {a = #my.attr<1>} : (f32) -> f32' in print_module(module)


def test_adopts_a_module_that_xdsls_own_parser_read():
    context = Context()
    for dialect in (builtin.Builtin, func.Func, stock_arith.Arith, hfusion.HFusion):
        context.load_dialect(dialect)
    text = function("""%c = arith.constant dense<[0.0, -0.0, 0.0, 0.0]> : tensor<4xf32>
      %d = arith.addf %c, %x : tensor<4xf32>
      %r = hfusion.elemwise_unary ins(%d : tensor<4xf32>) outs(%x : tensor<4xf32>) unary_fn = <sin>
      """).replace("return", "func.return")
    module = adopt(Parser(context, text).parse_module())
    assert any(type(op) is arith.AddfOp for op in module.walk())
    assert module.is_structurally_equivalent(parse_module(text))


def test_damaged_text_raises_only_our_error():
    rng, refused = random.Random(0), 0
    functions = EVERY_OP.split("  func.func @")
    for _ in range(300):
        text = "func.func @" + rng.choice(functions[1:-1]) + functions[0].splitlines()[1]
        at, source = rng.randrange(len(text)), rng.randrange(len(text))
        text = text[:at] + text[source : source + rng.randrange(6)] + text[at + rng.randrange(6) :]
        try:
            with warnings.catch_warnings(action="ignore"):
                print_module(parse_module(text), generic=True)
        except HFusionError as error:
            assert error.location is not None
            refused += 1
    assert 0 < refused < 300


def malformed(op):
    """The parts of `op` with one thing missing, doubled or of the wrong kind."""
    parts = {
        "operands": [*op.operands],
        "result_types": [*op.result_types],
        "regions": [*op.regions],
    }
    for key, items in parts.items():
        yield from ({key: wrong} for wrong in ([], items[1:], items[:-1], items * 2))
    yield {"regions": [Region()]}
    yield {"regions": [Region(Block())]}
    for key in op.properties:
        yield {"properties": {k: v for k, v in op.properties.items() if k != key}}
        for wrong in (builtin.UnitAttr(), builtin.DenseArrayBase.from_list(builtin.i32, [-1, 3])):
            yield {"properties": op.properties | {key: wrong}}


def test_malformed_ops_raise_only_our_error():
    """The generic form and xDSL's `create` can both make an op of any parts."""
    module, refused = parse_module(EVERY_OP), 0
    for op in list({type(op): op for op in module.walk() if op.parent}.values()):
        for changes in malformed(op):
            parts = {"operands": op.operands, "result_types": op.result_types}
            parts |= {"properties": op.properties, "regions": op.regions} | changes
            parts["regions"] = [region.clone() for region in parts["regions"]]
            wrong = op.create(**parts)
            op.parent.insert_op_before(wrong, op)
            try:
                verify_module(module)
                print_module(module)
            except HFusionError:
                refused += 1
            wrong.parent.erase_op(wrong)
    assert refused > 500


@pytest.mark.parametrize("op", list(load_dialect("hfusion").operations)[:8], ids=lambda op: op.name)
def test_the_example_of_each_core_op_is_valid(op):
    example, arguments = op.__doc__.split("\n\n")[-1], []
    for names, types in re.findall(r"(?:ins|outs)\((.*?) : (.*?)\)", example):
        arguments += map(": ".join, zip(names.split(", "), types.split(", "), strict=True))
    module = parse_module(f"func.func @f({', '.join(arguments)}) {{ {example} return }}")
    assert type(module.ops.first.body.block.first_op) is op
