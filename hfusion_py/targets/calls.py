"""Which Ascend C call does which step of `vec`, on which types.

A step is a row of the function table, or one of the moves named below. Types are element names,
and `mask` for an i1 that is packed to one bit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from hfusion_py.numerics.emitter import RoundMode


class Form(Enum):
    """Which operand, if any, is passed as a scalar."""

    TENSORS = auto()
    SCALAR_LAST = auto()
    SCALAR_FIRST = auto()


class Temp(NamedTuple):
    """Bytes of the shared temporary buffer that a call takes."""

    least: int
    per_lane: int
    """With this much for each lane, the call makes one pass."""
    can_loop: bool = True
    """Whether less will do, down to `least`."""


@dataclass(frozen=True)
class Call:
    name: str
    view: str | None = None
    """The C type as which the call sees its operands, if not their own."""
    apart: bool = False
    """Whether the result may not lie where an operand does."""
    temp: Temp | None = None
    config: str | None = None
    """The algorithm to ask for, as `Family::NAME`."""
    partial: bool = False
    """Whether it departs from the function on some inputs, which a recipe must keep from it."""
    caveat: str | None = None
    """How the result can still differ from the function's."""
    cycles: int = 1
    """For each repeat. For a high-level call this is a rough count of its steps."""


Key = tuple[str, str, Form]

C_TYPES = {
    "i1": "uint8_t",
    "i8": "int8_t",
    "i16": "int16_t",
    "i32": "int32_t",
    "i64": "int64_t",
    "f16": "half",
    "bf16": "bfloat16_t",
    "f32": "float",
}
HIGH_PRECISION_POWER = "Power::DOUBLE_FLOAT_TECH"
PRECISE_POWER_CAVEAT = "a subnormal result is 0"

_FLOATS = "f16 f32"
_COMMON = "i16 i32 f16 f32"
_WORDS = "i16 i32 f16 bf16 f32"
_BITS = "mask i8 i16 i32 i64"
_ALL = "i1 i8 i16 i32 i64 f16 bf16 f32"

_DIVISION = "the vendor does not state that Div rounds correctly on this chip"
_POWER = "computed as exp(y * ln |x|): about 2 ulp for each unit of that product, up to 160 ulp"
_FLUSHES = "; subnormals are taken for 0"


class _Row(NamedTuple):
    function: str
    types: str
    call: Call
    form: Form = Form.TENSORS


def _arithmetic(is_950: bool) -> Iterator[_Row]:
    def more(types: str) -> str:
        return f" {types}" * is_950

    ints, floats = "i16 i32" + more("i8 i64"), _FLOATS + more("bf16")
    for function, name, types in (
        ("add", "Add", f"{ints} {floats}"),
        ("mul", "Mul", _COMMON + more("i64 bf16")),
        ("maxf", "Max", floats),
        ("minf", "Min", floats),
        ("max_signed", "Max", ints),
        ("min_signed", "Min", ints),
    ):
        yield _Row(function, types, Call(name))
        yield _Row(function, types, Call(f"{name}s"), Form.SCALAR_LAST)
    yield _Row("sub", f"{ints} {floats}", Call("Sub"))
    yield _Row("abs", _FLOATS, Call("Abs"))
    yield _Row("absi", more(ints), Call("Abs"))
    yield _Row("relu", "f16 f32 i32" + more("i64"), Call("Relu"))
    yield _Row("div", more("i16 i32 i64"), Call("Div", partial=True, cycles=2))
    # The 950 flushes subnormals unless it is told not to.
    for function, name, ulps in (
        ("div", "Div", 0),
        ("sqrt", "Sqrt", 0),
        ("exp", "Exp", 1),
        ("log", "Ln", 1),
    ):
        config = f"{name}::PRECISION_{ulps}ULP_FTZ_FALSE" if is_950 else None
        caveat = _DIVISION if function == "div" and not is_950 else None
        types = "f32" if is_950 and ulps == 0 else _FLOATS
        yield _Row(function, types, Call(name, config=config, caveat=caveat, cycles=2))


def _bits(is_950: bool) -> Iterator[_Row]:
    # And and Or take 32-bit operands on A2, but count 16-bit lanes.
    for function, name in ("vand", "And"), ("vor", "Or"), ("vnot", "Not"):
        yield _Row(function, _BITS, Call(name, "uint16_t"))
    for element, width in zip(_BITS.split(), (1, 1, 2, 4, 8), strict=True):
        yield _Row("vxor", element, Call("Xor", "uint16_t", True, Temp(256, width), cycles=4))
    forms = [Form.SCALAR_LAST, Form.TENSORS] if is_950 else [Form.SCALAR_LAST]
    for bits in (8, 16, 32, 64) if is_950 else (16, 32):
        for form in forms:
            # A signed ShiftLeft keeps the sign bit.
            element, unsigned = f"i{bits}", f"uint{bits}_t"
            yield _Row("shli", element, Call("ShiftLeft", unsigned, partial=True), form)
            yield _Row("shrui", element, Call("ShiftRight", unsigned, partial=True), form)
            yield _Row("shrsi", element, Call("ShiftRight", partial=True), form)


def _masks(is_950: bool) -> Iterator[_Row]:
    # NE is left out, since it gives 0 for NaN. On i32, A2 computes EQ whatever the mode.
    types = "i8 i16 i32 i64 f16 bf16 f32" if is_950 else _FLOATS
    for function in "veq", "vlt", "vle", "vgt", "vge":
        compared = f"{types} i32" if function == "veq" else types
        yield _Row(function, compared, Call("Compare", apart=True))
        yield _Row(function, compared, Call("Compares", apart=True), Form.SCALAR_LAST)
    yield _Row("select", "i16 bf16", Call("Select", "half"))
    yield _Row("select", "i32", Call("Select", "float"))
    yield _Row("select", types, Call("Select"))
    yield _Row("select", types, Call("Select"), Form.SCALAR_LAST)


def _high_level(is_950: bool) -> Iterator[_Row]:
    def math(name: str, least: int, per_lane: int, caveat: str | None = None) -> Call:
        return Call(name, apart=True, temp=Temp(least, per_lane), caveat=caveat, cycles=24)

    yield _Row("atan", "f16", math("Atan", 3072, 24))
    yield _Row("sinh", "f32", replace(math("Sinh", 256, 4, "within 25 ulp"), partial=True))
    yield _Row("cosh", "f16", math("Cosh", 1536, 12))
    yield _Row("cosh", "f32", replace(math("Cosh", 512, 8, "within 42 ulp"), partial=is_950))
    yield _Row("erf", "f16", math("Erf", 2048, 16))
    yield _Row("erf", "f32", math("Erf", 768, 12, "within 8 ulp" + _FLUSHES * is_950))
    yield _Row("tanh", "f32", replace(math("Tanh", 256, 4), partial=True, cycles=9))
    yield _Row("sign", "f16", replace(math("Sign", 768, 6), cycles=6))
    yield _Row("sign", "f32", replace(math("Sign", 768, 12), cycles=6))
    scaled = "computed as Ln times a constant, so maybe inexact at exact powers"
    # The 950's take a subnormal for 0.
    yield _Row("log2", "f32" * (not is_950), Call("Log2", apart=True, caveat=scaled, cycles=3))
    yield _Row("log10", "f32" * (not is_950), Call("Log10", apart=True, caveat=scaled, cycles=3))
    cancels = "from -10 to -2, where it has zeros, within {} of the value"
    if is_950:
        lgamma = math("Lgamma", 0, 0, f"within 4 ulp, but {cancels.format('2e-6')}{_FLUSHES}")
        yield _Row("lgamma", "f32", replace(lgamma, temp=Temp(2048, 4, False)))
    else:
        caveat = f"within 500 ulp, but {cancels.format('2e-4')}"
        yield _Row("lgamma", "f32", math("Lgamma", 2048, 32, caveat))
    for name, ulps in ("Sin", "3 ulp up to ±4, and 21000 ulp near later zeros"), ("Cos", "6 ulp"):
        partial = name == "Sin"
        yield _Row(name.lower(), "f16", replace(math(name, 2048, 16), partial=partial))
        call = math(name, 768, 12, f"within {ulps}; the input must be within ±65504")
        if is_950:
            config = f"{name}::RADIAN_REDUCTION"
            call = replace(call, config=config, temp=Temp(768, 12, False), caveat=None)
        yield _Row(name.lower(), "f32", replace(call, partial=partial))
    caveat = "within 8 ulp up to ±100, and 240 ulp beyond; the input must be inside ±65504"
    yield _Row("tan", "f32", replace(math("Tan", 1024, 16, caveat), partial=True))


def _power(is_950: bool) -> Iterator[_Row]:
    power = Call("Power", apart=True, partial=True, cycles=30)
    for form in Form:
        if is_950:
            floats = replace(
                power, temp=Temp(256, 12, False), caveat=_POWER + _FLUSHES, partial=False
            )
            yield _Row("powf", _FLOATS, floats, form)
            precise = replace(floats, config=HIGH_PRECISION_POWER, caveat=PRECISE_POWER_CAVEAT)
            yield _Row("powf", "bf16", precise, form)
            yield _Row("powi", "i8 i16 i32", replace(power, temp=Temp(256, 0), partial=False), form)
        else:
            yield _Row("powf", "f16", replace(power, temp=Temp(2048, 28), caveat=_POWER), form)
            yield _Row("powf", "f32", replace(power, temp=Temp(1536, 20), caveat=_POWER), form)


def _moves(is_950: bool) -> Iterator[_Row]:
    """Names that Ascend C lacks are the few lines of `hfusion_tile.h`."""
    yield _Row("fill", "i1 i8 i64", Call("DuplicateAsWords"))
    yield _Row("fill", _ALL if is_950 else _WORDS, Call("Duplicate"))
    yield _Row("copy", _ALL, Call("CopyLanes"))
    yield _Row("iota", "i32 i64" if is_950 else "i32", Call("CountFrom"))
    yield _Row("low words", "i64", Call("KeepLowWords"))
    for step, name in ("repeat row", "RepeatRow"), ("repeat column", "RepeatColumn"):
        call = Call(name, temp=Temp(512, 0))
        yield _Row(step, "i16 f16 bf16 i32 f32", call)
        yield _Row(step, "i8 i64" if step == "repeat row" else "i8" * is_950, call)
    gathered = _ALL if is_950 else _WORDS
    yield _Row("from blocks", gathered, Call("FromBlocks", temp=Temp(0, 4, False), cycles=8))
    yield _Row("to blocks", gathered, Call("ToBlocks", cycles=8))
    yield _Row("transpose", gathered, Call("TransposeTile", temp=Temp(0, 4, False), cycles=8))


def _reductions(is_950: bool) -> Iterator[_Row]:
    """Both kinds take a tile's worth of temporary space; a fold also two lanes for each row."""
    ints = "i16 i32 i64" if is_950 else "i16 i32"
    for function, kind, types in (
        ("add", "ADD", f"{ints} f16"),
        ("mul", "MUL", f"{ints} {_FLOATS}"),
        ("max_signed", "MAX", ints),
        ("min_signed", "MIN", ints),
        ("vand", "AND", ints),
        ("vor", "OR", ints),
    ):
        yield _Row(f"reduce {function}", types, Call(f"Fold<Combiner::{kind}>", cycles=3))
    yield _Row("reduce add", "f32", Call("ReduceSum", cycles=2))
    yield _Row("reduce maxf", _FLOATS, Call("ReduceMax", cycles=2))
    yield _Row("reduce minf", _FLOATS, Call("ReduceMin", cycles=2))


def calls_of(*, is_950: bool) -> dict[Key, Call]:
    """A later row replaces an earlier one."""
    return {
        (row.function, element, row.form): row.call
        for rows in (_arithmetic, _bits, _masks, _high_level, _power, _moves, _reductions)
        for row in rows(is_950)
        for element in row.types.split()
    }


def casts_of(*, is_950: bool) -> dict[tuple[str, str], frozenset[RoundMode] | None]:
    """A cast to an integer saturates and takes NaN to 0. Float to float loses the sign of -0."""
    usual = frozenset(RoundMode) - {RoundMode.ODD}
    rows = (
        ("float", "half", frozenset(RoundMode)),
        ("float", "bfloat16_t float int16_t int32_t int64_t", usual),
        ("half", "int8_t uint8_t int16_t int32_t", usual),
        ("bfloat16_t", "int32_t", usual),
        ("int16_t", "half", usual),
        ("int32_t int64_t", "float", usual),
        ("half bfloat16_t int16_t", "float", None),
        ("int8_t uint8_t", "half", None),
        ("int32_t", "int16_t int64_t", None),
        ("int64_t", "int32_t", None),
        ("int8_t", "int16_t int32_t" * is_950, None),
        ("int16_t", "int32_t" * is_950, None),
    )
    return {
        (source, to): modes
        for sources, results, modes in rows
        for source in sources.split()
        for to in results.split()
    }
