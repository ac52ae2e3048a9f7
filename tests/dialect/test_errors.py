"""What is refused, where, and with which fix."""

import pytest
from support.programs_in_text import function, only, structured
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect import limits
from hfusion_py.dialect.asm import parse_module, print_module
from hfusion_py.dialect.asm.source import decode_source
from hfusion_py.dialect.upstream import linalg
from hfusion_py.dialect.verify import verify_module
from hfusion_py.errors import HFusionError


def refusal(text):
    with pytest.raises(HFusionError) as caught:
        parse_module(text)
    return caught.value


@pytest.mark.parametrize(
    ("op", "ins", "out", "expected"),
    [
        (
            "hfusion.elemwise_binary fun=vand",
            "f32 f32",
            "f32",
            "hfusion.bitcast the operands to i32",
        ),
        ("hfusion.elemwise_binary fun=maxf", "i32 i32", "i32", "#linalg.binary_fn<max_signed>"),
        ("hfusion.elemwise_binary fun=powi", "f32 f32", "f32", "#hfusion.binary_fn<powf>"),
        ("hfusion.elemwise_binary fun=add", "f32 f32", "f32", "write linalg.elemwise_binary"),
        ("hfusion.elemwise_binary", "index index", "index", "cannot compute on index"),
        ("hfusion.elemwise_binary", "ui8 ui8", "ui8", "write i8"),
        ("hfusion.elemwise_binary", "i8", "i8", "takes 2 inputs"),
        ("hfusion.elemwise_unary", "i32", "i32", "'sqrt' is not defined on i32"),
        ("hfusion.elemwise_unary fun=exp", "f32", "f32", "#linalg.unary_fn<exp>"),
        (
            "hfusion.elemwise_unary {fun = #linalg.unary_fn<log>}",
            "f32",
            "f32",
            "linalg.elemwise_unary",
        ),
        ("hfusion.elemwise_unary fun=rsqt", "f32", "f32", "did you mean 'rsqrt'"),
        ("hfusion.elemwise_unary cast=bitcast", "i16", "f32", "same width"),
        ("hfusion.elemwise_unary", "tensor<1xf32>", "f32", "linalg.broadcast"),
        ("hfusion.elemwise_unary", "memref<4xf32>", "f32", "mixes tensors and memrefs"),
        ("hfusion.elemwise_unary", "memref<4xf32>", "memref<4xf32>", "remove the name"),
        ("hfusion.elementwise_unary", "f32", "f32", "did you mean 'hfusion.elemwise_unary'"),
        ("hfusion.exp", "f32", "f32", "write linalg.elemwise_unary"),
        ("hfusion.compare", "f32 f16", "i1", "must be the same"),
        ("hfusion.compare", "f32 f32", "i8", "must be i1"),
        ("hfusion.compare compare_fn=vult", "f32 f32", "i1", "compare_fn<vlt>"),
        ("hfusion.compare compare_fn=gt", "f32 f32", "i1", "compare_fn<vgt>"),
        ("hfusion.select", "i8 f32 f32", "f32", "condition must be i1"),
        ("hfusion.cast", "f16", "bf16", "f32 first"),
        ("hfusion.cast", "i64", "index", "arith.index_cast"),
        ("hfusion.cast round_mode=odd", "f32", "i32", "'odd'"),
        ("hfusion.cast round_mod=ceil", "f32", "i32", "did you mean 'round_mode'"),
        ("hfusion.cast {a = #hfusion.roundmode<ceil>}", "f32", "i32", "'#hfusion.round_mode'"),
        ("hfusion.cast {enable_overflow = 2}", "f32", "i32", "true or false"),
        ("hfusion.bitcast", "f32", "i16", "same width"),
        ("hfusion.load", "f32", "f16", "must be the same"),
        ("hfusion.store atomic_kind=cas", "i32", "i32", "expected value"),
        ("hfusion.store atomic_kind=umax", "f32", "f32", "not defined on f32"),
        ("linalg.negf", "i32", "i32", "subtract from 0"),
        ("linalg.add", "f16 f32", "f32", "must be the same"),
        ("linalg.add", "f32 tensor<5xf32>", "tensor<?xf32>", "shapes"),
        ("linalg.fill", "f32", "f32", "scalar"),
        ("linalg.mmt4d", "f32 f32", "f32", "op 'linalg.mmt4d'\nhint: only the ops"),
        ("linalg.matmul", "f32 f32", "f32", "the left input must have rank 2"),
        ("hfusion.conv2d", "f32", "f32", "op 'hfusion.conv2d'"),
        ("linalg.broadcast dimensions=[0]", "f32", "tensor<4x8xf32>", "the shape [8]"),
        ("linalg.transpose permutation=[1]", "f32", "f32", "not a permutation"),
    ],
)
def test_wrong_structured_op(op, ins, out, expected):
    error = refusal(structured(op, ins.split(), out))
    assert expected in str(error)
    assert error.location.line == 2


V = "tensor<4xf32>"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"%a = arith.addf %x, %a : {V}", "2:21: error: %a is not defined here"),
        ("%a = arith.addf %s, %x : f32", f"%x has the type {V}, not f32"),
        ("%a = arith.addf %s, %s {a = #builtin.unregistered} : f32", "unknown attribute"),
        ('"builtin.unregistered"() : () -> ()', "unknown or unsupported op"),
        ('"builtin.unrealized_conversion_cast"() : () -> ()', "needs at least one result"),
        ("%a = arith.addi %s, %s : f32", "signless integers"),
        ("%a = arith.cmpf slt, %s, %s : f32", "did you mean"),
        ("%a = arith.extf %s : f32 to f16", "wider"),
        ("%a = arith.constant 1 : f32", "needs a point"),
        ("%a = arith.constant 1e-5 : f32", "needs a point"),
        ("%a = arith.constant 300 : i8", "out of range"),
        ("%a = arith.constant 1.0 : f128", "f128 is not supported"),
        ("%a = affine.apply affine_map<(d0) -> (d0 * d0)>(%i)", "not affine"),
        ("%a = arith.constant dense<[1, 2]> : tensor<3xi8>", "has 2 elements"),
        ("%a = arith.constant dense<[[1], [2]]> : tensor<1x2xi8>", "brackets"),
        ("%a = arith.constant dense<1> : tensor<?xi8>", "static shape"),
        ("%a = tensor.empty() : tensor<?xf32>", "one index operand per dynamic"),
        ("%a = tensor.empty() : tensor<4xfloat32>", "did you mean 'f32'"),
        ("%a = tensor.empty() : tensor<4\N{MULTIPLICATION SIGN}f32>", "ASCII 'x'"),
        ("%a = arith.addf %s\N{FULLWIDTH COMMA}%s : f32", "ASCII ','"),
        (f"%a = tensor.extract %x[] : {V}", "takes 1 indices"),
        (f"%a = tensor.extract_slice %x[0][2][1] : {V} to {V}", "cannot be"),
        (f"%a = tensor.concat dim(0) %x, %y : ({V}, {V}) -> {V}", "the shape [8]"),
        (
            f"%a = tensor.expand_shape %x [[0, 1]] output_shape [3, 2] : {V} into tensor<3x2xf32>",
            "make [6]",
        ),
        ("%a = affine.apply affine_map<(d0) -> (d0 floordiv 0)>(%i)", "divides by zero"),
        ("%a = call @g() : () -> f32", "no function @g"),
        ("call @f() : () -> ()", "does not match"),
        (f"call @f(%x, %y, %s, %i) : ({V}, {V}, f32, index) -> ()", "recursion"),
        ("return %s : f32", "must be the last"),
        (f"%a = linalg.map {{ arith.addf }} ins(%x : {V}) outs(%y : {V})", "takes 2 inputs"),
    ],
)
def test_wrong_line(body, expected):
    error = refusal(function(body))
    assert expected in str(error)
    assert error.location.line == 2


def generic_op(index, iterator="parallel"):
    return function(f"""%a = linalg.generic {{iterator_types = ["{iterator}"],
        indexing_maps = [affine_map<(d0) -> ({index})>, affine_map<(d0) -> (d0)>]}}
        ins(%x : {V}) outs(%y : {V})
        {{ ^bb0(%in: f32, %out: f32): linalg.yield %in : f32 }} -> {V}""")


def test_generic_must_stay_in_bounds():
    assert only(generic_op("3 - d0"), linalg.GenericOp).iterators == ("parallel",)
    assert "reaches outside" in refusal(generic_op("d0 + 1")).message


def test_use_before_definition_in_a_built_module():
    module = parse_module(function("%a = math.exp %s : f32\n%b = math.log %a : f32"))
    first, second = list(module.walk())[2:4]
    second.detach()
    first.parent.insert_op_before(second, first)
    with pytest.raises(HFusionError, match=r":3:.*not defined before"):
        verify_module(module)


def calls(depth, fan_out):
    return "func.func private @f0()\n" + "\n".join(
        f"func.func @f{i + 1}() {{ {f'call @f{i}() : () -> () ' * fan_out} return }}"
        for i in range(depth)
    )


def aliases(depth, fan_out):
    lines = (f"#a{i + 1} = [{', '.join([f'#a{i}'] * fan_out)}]" for i in range(depth))
    return "#a0 = 1\n" + "\n".join(lines)


PAST_A_LIMIT = {
    "rank": function("", f"%x: tensor<{'1x' * 33}f32>"),
    "elements": function("", f"%x: tensor<{2**70}xf32>"),
    "integer width": "#a = 1 : i99999999999",
    "regions": "module {" * 1000 + "}" * 1000,
    "attributes": "#a = " + "[" * 1000 + "]" * 1000,
    "types": "!a = " + "tuple<" * 1000 + ">" * 1000,
    "deep aliases": aliases(1000, 1),
    "wide aliases": aliases(20, 9),
    "location cycle": "module {} loc(#a)\n#a = loc(#a)",
    "affine operators": f"#a = affine_map<(d0) -> (d0{' + d0' * 200})>",
    "call depth": calls(65, 1),
    "call count": calls(30, 2),
}


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_limits(kind):
    error = refusal(PAST_A_LIMIT[kind])
    assert "limit" in error.message
    assert error.location is not None


def test_just_inside_the_limits():
    assert isinstance(parse_module(calls(limits.MAX_CALL_DEPTH, 1)), ModuleOp)
    nested = parse_module("module {" * limits.MAX_NESTING + "}" * limits.MAX_NESTING)
    assert print_module(nested.clone()).count("module") == limits.MAX_NESTING


def test_size_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPS", 1)
    assert "limit" in refusal(function("")).message
    with pytest.raises(HFusionError, match="limit"):
        decode_source(bytes(limits.MAX_SOURCE_BYTES + 1), "big.mlir")


SAVED = "// \u9010\u5143\u64cd\u4f5c\n" + function("%a = math.exp %s : f32")


@pytest.mark.parametrize(
    "data",
    [
        *(
            SAVED.encode(e)
            for e in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk")
        ),
        *(SAVED.replace("\n", end).encode() for end in ("\r\n", "\r")),
        *(SAVED.replace(" ", space).encode() for space in ("\t", "\xa0", "\u3000")),
        SAVED.encode().replace(b"// ", b"// \xff"),
    ],
)
def test_files_as_people_save_them(data):
    module = parse_module(decode_source(data, "f.mlir"))
    assert print_module(module, debuginfo=True) == print_module(parse_module(SAVED), debuginfo=True)


@pytest.mark.parametrize(
    ("data", "kind"), [(b"ML\xefR\x0d", "bytecode"), (b"PK\3\4\0\0", "binary")]
)
def test_files_that_are_not_text(data, kind):
    with pytest.raises(HFusionError, match=f"f.mlir:1:1.*{kind}"):
        decode_source(data, "f.mlir")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("func.func private @f()\nfunc.func private @f()", ":2:1: error: @f is defined twice"),
        ("func.func @f()", "func.func private"),
        ("func.func @f() {}", "must end in a return"),
        ("func.func @f() -> f32 {\nreturn }", ":2:1: error: func.return: gives ()"),
        ("func.func private @f(f32 {plain})", "needs a dialect"),
    ],
)
def test_wrong_function(text, expected):
    assert expected in str(refusal(text))
