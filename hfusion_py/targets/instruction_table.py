"""One record for each Ascend C instruction. A chip has those that its features allow.

Most records are made in a loop over a family, so search for the C++ name, such as "Exp". A function
may have several records: a chip takes the last one whose features it has. `Exp` has a plain one,
and after it one for the 950. To drop a type, drop it from each.

Types are element names, `u8` for an i8 read as unsigned, and `mask` for an i1 in each bit.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.targets.instructions import Feature, Form, Instruction, Temp, Types, mnemonic


def on(types: str, needs: Feature = Feature.NONE) -> Types:
    """`on("f16 f32", F)`: the instruction takes f16 and f32, on chips that have the feature F."""
    return dict.fromkeys(types.split(), needs)


def _needing(types: Types, more: Feature) -> Types:
    return {name: needs | more for name, needs in types.items()}


_FLOATS = on("f16 f32")
_ALL_FLOATS = _FLOATS | on("bf16", Feature.BF16_ARITHMETIC)
_INTS = on("i16 i32") | on("i8 i64", Feature.ALL_INTEGERS)
_WIDE_INTS = on("i16 i32") | on("i64", Feature.ALL_INTEGERS)
_WORDS = on("i16 i32 f16 f32") | on("bf16", Feature.BF16)
_MOVED = _WORDS | on("i1 i8 i64", Feature.ALL_INTEGERS)

_UNARY = "{name}({out}, {x}, {count});"
_BINARY = "{name}({out}, {x}, {y}, {count});"
_WITH_SCALAR = "{name}({out}, {x}, {y.scalar}, {count});"
_FILL = "{name}({out}, {x.scalar}, {count});"
_LIBRARY = "{name}({out}, {x}, {tmp}, {count});"
_POWER = "computed as exp(y * ln |x|): about 2 ulp for each unit of that product, up to 160 ulp"
_DIVISION = "the vendor does not state that Div rounds correctly on this chip"


def _basic(step: str, name: str, types: Types, text: str, form: Form = Form.TENSORS) -> Instruction:
    return Instruction(step, name, types, text, form, in_place=True)


def _configured(plain: Instruction, types: Types, algorithm: str) -> Instruction:
    """The 950's record of `plain`, which names an algorithm in a template argument."""
    arguments = "<{T}, false, {config}>" if plain.temp else "<{T}, {config}>"
    text = plain.text.replace("{name}", "{name}" + arguments)
    return replace(plain, types=types, text=text, config=f"{plain.name}::{algorithm}", caveat=None)


def _arithmetic() -> Iterator[Instruction]:
    for step, name, types in (
        ("add", "Add", _INTS | _ALL_FLOATS),
        ("mul", "Mul", _WIDE_INTS | _ALL_FLOATS),
        ("maxf", "Max", _ALL_FLOATS),
        ("minf", "Min", _ALL_FLOATS),
        ("max_signed", "Max", _INTS),
        ("min_signed", "Min", _INTS),
    ):
        yield _basic(step, name, types, _BINARY)
        yield _basic(step, f"{name}s", types, _WITH_SCALAR, Form.SCALAR_LAST)
    yield _basic("sub", "Sub", _INTS | _ALL_FLOATS, _BINARY)
    for name, text, form in (
        ("MulAddDst", _BINARY, Form.TENSORS),
        ("Axpy", "{name}({out}, {y}, {x.scalar}, {count});", Form.SCALAR_FIRST),
    ):
        yield Instruction("contracted fma", name, _FLOATS, text, form, accumulates=True)
    yield _basic("abs", "Abs", _FLOATS, _UNARY)
    yield _basic("absi", "Abs", on("i8 i16 i32 i64", Feature.ALL_INTEGERS), _UNARY)
    yield _basic("relu", "Relu", on("f16 f32 i32") | on("i64", Feature.ALL_INTEGERS), _UNARY)
    whole = on("i16 i32 i64", Feature.ALL_INTEGERS)
    yield replace(_basic("div", "Div", whole, _BINARY), partial=True, cycles=2)
    for step, name, text, caveat, elements, ulps in (
        ("div", "Div", _BINARY, _DIVISION, "f32", 0),
        ("sqrt", "Sqrt", _UNARY, None, "f32", 0),
        ("exp", "Exp", _UNARY, None, "f16 f32", 1),
        ("log", "Ln", _UNARY, None, "f16 f32", 1),
    ):
        plain = _basic(step, name, on("f16 f32", Feature.SUBNORMALS), text)
        yield (plain := replace(plain, caveat=caveat, cycles=2))
        precise = f"PRECISION_{ulps}ULP_FTZ_FALSE"
        yield _configured(plain, on(elements, Feature.PRECISION_CONFIGS), precise)


def _strided() -> Iterator[Instruction]:
    ints, text = on("i16 i32"), "{name}({out}, {x.strided}, {y.strided}, {rows}, {pitch});"
    divided = on("f16", Feature.SUBNORMALS) | on("f32")
    for step, kind, types in (
        *((name, name.upper(), ints | _ALL_FLOATS) for name in ("add", "sub", "mul")),
        ("div", "DIV", divided),
        ("maxf", "MAX", _ALL_FLOATS),
        ("minf", "MIN", _ALL_FLOATS),
        ("max_signed", "MAX", ints),
        ("min_signed", "MIN", ints),
        ("vand", "AND", ints),
        ("vor", "OR", ints),
    ):
        yield (one := _basic(step, f"Combine<Op::{kind}>", types, text, Form.STRIDED))
        if step == "div":
            yield replace(one, cycles=2)
            yield replace(one, types=on("f16 f32", Feature.SUBNORMALS), caveat=_DIVISION, cycles=2)
    text = "{name}({out}, {x}, {y}, {rows}, {pitch});"
    yield _basic("mul", "ScaleRows", ints | _FLOATS, text, Form.SCALAR_EACH_ROW)


def _bits() -> Iterator[Instruction]:
    # And and Or take 32-bit operands on A2, but count 16-bit lanes.
    types, head = on("mask i8 i16 i32 i64"), "{name}({out:uint16_t}, {x:uint16_t}, "
    yield _basic("vand", "And", types, head + "{y:uint16_t}, {halves});")
    yield _basic("vor", "Or", types, head + "{y:uint16_t}, {halves});")
    yield _basic("vnot", "Not", types, head + "{halves});")
    for element, width in zip(types, (1, 1, 2, 4, 8), strict=True):
        text = head + "{y:uint16_t}, {tmp}, {halves});"
        yield Instruction("vxor", "Xor", on(element), text, temp=Temp(256, width), cycles=4)
    by_scalar = on("i16 i32", Feature.SHIFTS) | on("i8 i64", Feature.ALL_INTEGERS)
    by_lanes = on("i8 i16 i32 i64", Feature.LANE_SHIFTS)
    # A signed ShiftLeft keeps the sign bit.
    for step, name, view in (
        ("shli", "ShiftLeft", ":unsigned"),
        ("shrui", "ShiftRight", ":unsigned"),
        ("shrsi", "ShiftRight", ""),
    ):
        for form, types, count in (
            (Form.SCALAR_LAST, by_scalar, f"y.scalar{view}"),
            (Form.TENSORS, by_lanes, "y"),
        ):
            text = f"{{name}}({{out{view}}}, {{x{view}}}, {{{count}}}, {{count}});"
            yield replace(_basic(step, name, types, text, form), partial=True)


def _masks() -> Iterator[Instruction]:
    # NE is left out, since it gives 0 for NaN. On i32, A2 computes EQ whatever the mode.
    types = _ALL_FLOATS | on("i8 i16 i32 i64", Feature.ALL_INTEGERS)
    for step in "veq", "vlt", "vle", "vgt", "vge":
        compared = types | on("i32" if step == "veq" else "", Feature.I32_EQUALITY)
        tail = f", CMPMODE::{step[1:].upper()}, {{whole_repeats}});"
        yield Instruction(step, "Compare", compared, "{name}({out}, {x}, {y}" + tail)
        text = "{name}({out}, {x}, {y.scalar}" + tail
        yield Instruction(step, "Compares", compared, text, Form.SCALAR_LAST)
    text = "Select({out}, {x}, {y}, {z}, SELMODE::VSEL_TENSOR_TENSOR_MODE, {count});"
    viewed = text.replace("{out}, {x}, {y}, {z}", "{out:floating}, {x}, {y:floating}, {z:floating}")
    yield _basic("select", "Select", on("i16 bf16 i32"), viewed)
    yield _basic("select", "Select", types, text)
    text = "Select({out}, {x}, {y}, {z.scalar}, SELMODE::VSEL_TENSOR_SCALAR_MODE, {count});"
    yield _basic("select", "Select", types, text, Form.SCALAR_LAST)


def _library() -> Iterator[Instruction]:
    def math(name: str, element: str, least: int, per_lane: int, caveat: str = "") -> Instruction:
        call = Instruction(name.lower(), name, on(element), _LIBRARY, temp=Temp(least, per_lane))
        return replace(call, caveat=caveat or None, cycles=24)

    in_memory, in_registers = on("f32", Feature.MEMORY_LIBRARY), on("f32", Feature.REGISTER_LIBRARY)
    yield math("Atan", "f16", 3072, 24)
    yield replace(math("Sinh", "f32", 256, 4, "within 25 ulp"), partial=True, is_fast=True)
    yield math("Cosh", "f16", 1536, 12)
    yield (cosh := math("Cosh", "f32", 512, 8, "within 42 ulp"))
    yield replace(cosh, types=in_registers, partial=True)
    yield math("Erf", "f16", 2048, 16)
    yield (erf := math("Erf", "f32", 768, 12, "within 8 ulp"))
    yield replace(erf, types=in_registers, partial=True, is_fast=True)
    yield replace(math("Tanh", "f32", 256, 4), partial=True, is_fast=True, cycles=9)
    yield replace(math("Sign", "f16", 768, 6), cycles=6)
    yield replace(math("Sign", "f32", 768, 12), cycles=6)
    scaled = "computed as Ln times a constant, so maybe inexact at exact powers"
    for name in "Log2", "Log10":  # In registers they take a subnormal for 0.
        yield Instruction(name.lower(), name, in_memory, _UNARY, caveat=scaled, cycles=3)
    cancels = "from -10 to -2, where it has zeros, within {} of the value"
    lgamma = math("Lgamma", "f32", 2048, 32, f"within 500 ulp, but {cancels.format('2e-4')}")
    yield replace(lgamma, partial=True)
    yield replace(lgamma, types=_needing(in_memory, Feature.ALL_CASTS))
    lgamma = math("Lgamma", "f32", 0, 0, f"within 4 ulp, but {cancels.format('2e-6')}")
    yield replace(lgamma, types=in_registers, temp=Temp(2048, 4, False), partial=True, is_fast=True)
    # These take angles up to 65504, unless the 950 is asked to reduce them.
    for name, ulps in ("Sin", "3 ulp up to ±4, and 21000 ulp near later zeros"), ("Cos", "6 ulp"):
        yield replace(math(name, "f16", 2048, 16), partial=name == "Sin", is_fast=True)
        yield (call := replace(math(name, "f32", 768, 12, f"within {ulps}"), partial=True))
        call = _configured(call, in_registers, "RADIAN_REDUCTION")
        yield replace(call, temp=Temp(768, 12, False), partial=name == "Sin", is_fast=True)
    caveat = "within 8 ulp up to ±100, and 240 ulp beyond"
    yield replace(math("Tan", "f32", 1024, 16, caveat), partial=True)


def _power() -> Iterator[Instruction]:
    for form, operands in (
        (Form.TENSORS, "{x}, {y}"),
        (Form.SCALAR_LAST, "{x}, {y.scalar}"),
        (Form.SCALAR_FIRST, "{x.scalar}, {y}"),
    ):
        text = _LIBRARY.replace("{x}", operands)
        power = Instruction("powf", "Power", {}, text, form, caveat=_POWER, cycles=30)
        for element, temp in ("f16", Temp(2304, 28)), ("f32", Temp(1792, 20)):
            yield replace(power, types=on(element, Feature.MEMORY_LIBRARY), temp=temp, partial=True)
        library = Feature.REGISTER_LIBRARY
        floats, ints = (on(types, library) for types in ("f16 f32", "i8 i16 i32"))
        yield replace(power, step="powi", types=ints, temp=Temp(256, 0), caveat=None)
        power = replace(power, types=floats, temp=Temp(256, 12, False))
        yield power
        # It works in f32, and flushes the subnormals of f32. Those of f16 are normal there.
        yield (flushing := replace(power, types=on("f32", library), partial=True, is_fast=True))
        yield (precise := _configured(flushing, on("bf16", library), "DOUBLE_FLOAT_TECH"))
        yield replace(precise, step="precise powf", types=floats | precise.types)


_DIGITS_BYTES = 2048 + 512
"""The scratch space in which `CountDigits` makes a table of offsets, and room to align it."""
_GATHERED = (
    (on("i1 i8"), 8, 56),
    (on("i16 f16") | on("bf16", Feature.BF16), 4, 26),
    (on("i32 f32"), 4, 13),
    (on("i64"), 8, 13),
)
"""Types, the bytes for each lane that `GatherLanes` and its offsets take, and its cycles."""


def _moves() -> Iterator[Instruction]:
    """Fills, copies and changes of layout. `hfusion_tile.h` defines those that Ascend C lacks."""
    yield Instruction("fill", "DuplicateAsWords", on("i1 i8 i64"), _FILL)
    yield Instruction("fill", "Duplicate", _MOVED, _FILL)
    yield Instruction(
        "fill block", "Duplicate", _WORDS, _FILL.replace("{count}", "BLOCK_LANES<{T}>")
    )
    yield Instruction("copy", "CopyLanes", _WORDS | on("i1 i8 i64"), _UNARY)
    counted = on("i32") | on("i64", Feature.ALL_INTEGERS)
    yield Instruction("iota", "CountFrom", counted, _FILL)
    yield Instruction("wrap to i32", "KeepLowWords", on("i64"), _UNARY)
    text, temp = "{name}({out}, {x}, {tmp}, {rows}, {pitch});", Temp(512, 0)
    yield Instruction("repeat row", "RepeatRow", _WORDS | on("i8 i64"), text, temp=temp)
    overrun = 256  # The 310P's 16-bit Brcb transposes 16 blocks, and then puts the last 8 back.
    blocks = Temp(0, 0, False, per_row=32, extra=overrun)
    yield Instruction("repeat column", "SpreadRows", _WORDS, text, temp=blocks)
    repeated = _needing(_WORDS, Feature.BROADCAST_ANY_ROWS) | on("i8", Feature.ALL_INTEGERS)
    yield Instruction("repeat column", "RepeatColumn", repeated, text, temp=temp)
    yield (spread := Instruction("to blocks", "ToBlocks", _MOVED, _UNARY, cycles=8))
    yield replace(spread, types=on("i16 f16"), overrun=overrun)
    yield replace(spread, types=on("i16 f16", Feature.EXACT_BRCB))
    text = "{name}<{stride}>({out}, {x}, {lane}, {tmp}, {count});"
    gathers = Instruction(
        "from blocks", "GatherEvery", _MOVED, text, temp=Temp(0, 4, False), cycles=8
    )
    yield from (gathers, replace(gathers, step="from interleaved"))
    text = text.replace("{tmp}, ", "")
    yield Instruction("tap", "Halo", _WORDS | on("i1 i8 i64"), "", header="halo")
    picked = _MOVED | on("i64", Feature.PADDED_DMA)
    yield Instruction("picked tap", "Halo", picked, "", cycles=2, header="halo")
    yield Instruction("from pairs or fours", "KeepEvery", _WORDS, text, cycles=2)
    text = "{name}<{stride}>({out}, {planes}, {plane_bytes}, {count});"
    setup = "PrepareInterleave<{stride}, {T}>({planes}, {plane_bytes});"
    yield Instruction("to interleaved", "Interleave", _WORDS, text, setup=setup, cycles=8)
    for step, extents in (
        ("from transposed", "rows, columns, pitch, {transposed_pitch}"),
        ("to transposed", "columns, rows, {transposed_pitch}, pitch"),
    ):
        text = _UNARY.replace("{count}", extents)
        yield Instruction(step, "TransposeTile", _WORDS | on("i1 i8"), text, header="layout")
        text, temp = _LIBRARY.replace("{count}", extents), Temp(0, 8, False, extra=_DIGITS_BYTES)
        yield Instruction(
            step, "TransposePairs", on("i64"), text, temp=temp, cycles=13, header="layout"
        )
    text = _LIBRARY.replace("{count}", "{own_rows}, columns, {pitch}")
    for way, (types, per_lane, cycles) in product(("from", "to"), _GATHERED):
        temp = Temp(0, per_lane, False, extra=_DIGITS_BYTES)
        one = Instruction(f"{way} reversed", "ReverseRows", types, text, temp=temp, cycles=cycles)
        yield replace(one, header="layout")


def _boxes() -> Iterator[Instruction]:
    """`{view}` is an `ascend.box_view`, and `box` the kernel's current tile."""
    rest = "{tmp}, {rows}, {pitch});"
    for (step, name), (types, _, cycles) in product(
        (("from boxed", "Unpack"), ("to boxed", "Pack")), _GATHERED
    ):
        widened = 4 * ("i8" in types)
        temp = Temp(0, widened, False, per_row=16 * widened, extra=_DIGITS_BYTES)
        text = "{view}.{name}({out}, {x}, " + rest
        yield Instruction(step, name, types, text, temp=temp, cycles=cycles, header="box")
    text, temp = "{view}.{name}({out}, {x.scalar}, " + rest, Temp(_DIGITS_BYTES, 0)
    yield Instruction("iota box", "Count", on("i32"), text, temp=temp, header="box")
    for function, types in (
        *((name, _FLOATS) for name in ("add", "maxf", "minf")),
        *((name, on("i32")) for name in ("add", "max_signed", "min_signed")),
    ):
        text = "{name}({out}, {x}, box, {axis}, {rows}, {pitch});"
        text += "\nStartFromZero({out}, {count});" * (function == "add" and types is _FLOATS)
        name = f"AllReduce<Op::{function[:3].upper()}>"
        yield Instruction(f"all reduce {function}", name, types, text, cycles=4, header="box")


def _reductions() -> Iterator[Instruction]:
    for function, kind, types, by_repeats in (
        ("add", "ADD", _WIDE_INTS | _FLOATS, on("f32")),  # A sum of f16 stays pairwise.
        ("mul", "MUL", _WIDE_INTS, {}),
        ("maxf", "MAX", _FLOATS, on("f16 f32", Feature.VALUE_REDUCTIONS)),
        ("minf", "MIN", _FLOATS, on("f16 f32", Feature.VALUE_REDUCTIONS)),
        ("max_signed", "MAX", _WIDE_INTS, {}),
        ("min_signed", "MIN", _WIDE_INTS, {}),
        ("vand", "AND", _WIDE_INTS, {}),
        ("vor", "OR", _WIDE_INTS, {}),
    ):
        joins = f"CombineInto<Op::{kind}>({{total}}, {{out}}, {{count}});"
        for element, needs in types.items():
            is_sum = function == "add" and element in _FLOATS
            end = ");" + "\n{if_first}StartFromZero({out}, {count});" * is_sum
            one = Instruction(f"reduce {function}", f"<Op::{kind}>", {element: needs}, end)
            yield from _ways_to_reduce(replace(one, joins=joins), by_repeats.get(element))
        text = "{name}({out}, {x}, isFirstStep, {count});"
        name = f"Accumulate<Op::{kind}>"
        yield Instruction(f"reduce {function}", name, types, text, Form.OVER_STEPS)


def _ways_to_reduce(common: Instruction, by_repeats: Feature | None) -> Iterator[Instruction]:
    """The variants of one reduction, by axis. An `in place` variant clobbers its source."""
    (element,), tile = common.types, "{rows}, columns, {pitch}"
    whole = Temp(0, int(element[1:]) // 8, False)

    def way(name: str, form: Form, rest: str, temp: Temp | None) -> Instruction:
        return replace(
            common,
            step=common.step + " in place" * (temp is None),
            name=name + common.name,
            text="{name}({out}, {x}, " + rest + common.text,
            form=form,
            temp=temp,
            spoils=temp is None or form is Form.OVER_BOTH,
        )

    for work, temp in ("{tmp}.ReinterpretCast<{T}>()", whole), ("{x}", None):
        yield way("ReduceColumns", Form.OVER_ROWS, work + ", {rows}, {pitch}", temp)
    for form, name, rest in (
        (Form.TENSORS, "ReduceRows", tile),
        (Form.OVER_BOTH, "ReduceTile", "{identity}, " + tile),
    ):
        fold = way("Fold", form, f"{{tmp}}, {tile}, {{over_rows}}", whole._replace(per_row=16))
        yield replace(fold, cycles=3)
        if by_repeats is not None:
            repeats = Temp(256, 0, False, per_long_row=256)
            for work, temp in ("RepeatsIn<{T}>({tmp})", repeats), ("{x.strided}", None):
                yield replace(way(name, form, f"{work}, {rest}", temp), types={element: by_repeats})


def _sorting() -> Iterator[Instruction]:
    """With so much for each lane, no tile has more than the 8,160 that `Sort32` takes."""
    types = on("i8 i16 f16 bf16 i32 f32 i64", Feature.SORTING)
    rest, temp = "{tmp}, {rows}, columns, {pitch});", Temp(0, 27, False, per_row=4, extra=1536)
    for order in "ascending", "descending":
        name = f"SortRows<{str(order == 'descending').lower()}>"
        text = "{name}({out}, {x}, {y.scalar}, " + rest
        yield Instruction(f"sort {order}", name, types, text, temp=temp, cycles=99, header="sort")
    text = "{name}({out}, {x}, {y}, {z.scalar}, " + rest
    for words, extra in (_WORDS, 0), (on("i64", Feature.SORTING), 11 << 10):
        temp = Temp(0, 4, False, extra=extra)
        yield Instruction("permute", "PermuteRows", words, text, temp=temp, cycles=8, header="sort")


def _picks() -> Iterator[Instruction]:
    """Gathers inside UB. They have ops of their own in `ascend`, and so no text."""
    checked, temp = on("i32 i64", Feature.PADDED_DMA), Temp(0, 5, False, extra=512)
    yield Instruction("bound", "BoundIndices", checked, "", temp=temp, cycles=8)
    for types, per_lane, extra in ("i16 f16 bf16 i32 f32", 8, 0), ("i1 i8", 8, 8), ("i64", 16, 10):
        temp = Temp(0, per_lane, False, per_row=36, extra=1 + extra << 10)
        yield Instruction("pick", "Take", on(types, Feature.PADDED_DMA), "", temp=temp, cycles=24)


_SCAN_TEMP = Temp(0, 8, False, per_row=32, extra=2560)
_SCAN_OVERRUN = 512
"""A scan transposes its tile 16 blocks at a time."""


def _ordered() -> Iterator[Instruction]:
    """Online softmax, arg-reductions and scans. Recipes widen other types to f32 or i32."""
    temp, on_tile = Temp(0, 14, False, per_row=128), "({out}, {x}, {tmp}, {extents}"
    joined = "({total}, {out}, {tmp}, {count});"
    pair = Instruction("exp_sum", "SumExponentials", on("f32"), "{name}" + on_tile + ");")
    pair = replace(pair, is_pair=True, spoils=True, temp=temp, cycles=6, header="axis")
    starts = "Duplicate({total}, 0.0f, {count});\n"
    starts += "Duplicate({total}[PairStride({count})], LEAST_FLOAT, {count});"
    yield replace(pair, joins="JoinExponentials" + joined, starts=starts)
    extremes = [("maxf", "f32"), ("minf", "f32"), ("max_signed", "i32"), ("min_signed", "i32")]
    for (function, element), tie, gives in product(
        extremes, ("first", "last"), ("value", "position")
    ):
        how = f"Op::{function[:3].upper()}, Tie::{tie.upper()}, Gives::{gives.upper()}"
        yield replace(
            pair,
            step=f"arg {function} {tie} {gives}",
            name="FindExtremes",
            header="extremes",
            temp=Temp(0, 10, False, per_row=64, extra=1536),
            types=on(element, Feature.I32_EQUALITY if element == "i32" else Feature.NONE),
            text=f"{{name}}<{how}>{on_tile}, {{position}});",
            joins=f"JoinExtremes<{how}, {{T}}>{joined}",
            starts=f"StartExtremes<Gives::{gives.upper()}>({{total}}, {{identity}}, {{count}});",
        )
    scanned = [("add", "f32 i32"), ("mul", "i32"), ("vand", "i32"), ("vor", "i32")]
    for function, types in scanned + extremes:
        op = f"<Op::{function.removeprefix('v')[:3].upper()}>"
        text = f"Scan{op}({{out}}, {{x}}, {{tmp}}, {{identity}}, {{extents}});"
        one = Instruction(f"scan {function}", "Scan", on(types), text, temp=_SCAN_TEMP, cycles=20)
        yield (one := replace(one, header="scan", overrun=_SCAN_OVERRUN))
        text += f"\nCarryScan{op}({{out}}, {{total}}, {{tmp}}, {{extents}});"
        joins = f"CombineInto{op}({{total}}, {{out}}, {{results}});"
        yield replace(one, step=f"carried scan {function}", text=text, joins=joins)


def _products() -> Iterator[Instruction]:
    """Products of floats. Their order matters, so they have no parts to join."""
    temp, on_tile = Temp(0, 8, False, per_row=128, per_column=8), "{x}, {tmp}, {extents});"
    text = "{if_first}Duplicate({out}, 1.0f, {count});\n{name}({out}, " + on_tile
    total = Instruction("reduce mul", "MultiplyInto", on("f32"), text, temp=temp, cycles=8)
    total = replace(total, header="product")
    for form in Form.TENSORS, Form.OVER_ROWS, Form.OVER_BOTH:
        yield replace(total, form=form)
    scan = replace(total, name="RunningProduct", cycles=28, overrun=_SCAN_OVERRUN)
    scan = replace(scan, temp=temp._replace(extra=_DIGITS_BYTES))
    yield replace(scan, step="scan mul", text="{name}({out}, " + on_tile)
    yield replace(scan, step="carried scan mul", text="{name}({out}, {total}, " + on_tile)


def _log_sums() -> Iterator[Instruction]:
    text = "{name}({out}, {x}, {tmp}, {identity}, {extents});"
    temp = Temp(0, 16, False, per_row=32, extra=1024)
    scan = Instruction("scan logaddexp", "ScanLogSums", on("f32"), text, temp=temp, cycles=200)
    yield (scan := replace(scan, header="scan"))
    text += "\nCarryLogSums({out}, {total}, {tmp}, {identity}, {extents});"
    joins = "LogAddInto({total}, {out}, {{{tmp}}}, {results});"
    yield replace(scan, step="carried scan logaddexp", text=text, joins=joins)


def _casts() -> Iterator[Instruction]:
    """A cast to an integer saturates and takes NaN to 0. Float to float loses the sign of -0."""
    usual = [mode for mode in RoundMode if mode is not RoundMode.ODD]
    bf16, more = on("bf16", Feature.BF16), Feature.ALL_CASTS
    exact, nearest = list(RoundMode), [RoundMode.RINT]  # Both are spelt CAST_NONE.
    for sources, results, modes in (
        (on("f32"), on("f16"), nearest),
        (on("f32"), on("f16"), [RoundMode.ODD]),
        (on("f32"), on("f16 f32 i16 i64", more) | bf16, usual),
        (on("f16 f32") | bf16, on("i32"), usual),
        (on("f16"), on("i8 u8"), [mode for mode in usual if mode is not RoundMode.RINT]),
        (on("f16"), on("i16"), [RoundMode.RINT]),
        (on("f16"), on("i8 u8 i16", more), usual),
        (on("i16"), on("f16"), nearest),
        (on("i16"), on("f16", more), usual),
        (on("i32"), on("f32"), nearest),
        (on("i32 i64"), on("f32", more), usual),
        (on("f16") | on("i16", more) | bf16, on("f32"), exact),
        (on("i8 u8"), on("f16"), exact),
        (on("i32"), on("i16") | on("i64", more), exact),
        (on("i64"), on("i32", more), exact),
        (on("i8"), on("i16 i32", Feature.ALL_INTEGERS), exact),
        (on("i16"), on("i32", Feature.ALL_INTEGERS), exact),
    ):
        for to, needs in results.items():
            for source, also in sources.items():
                out, x = (":unsigned" * (name == "u8") for name in (to, source))
                for mode in modes:
                    word = "NONE" if modes is exact or modes is nearest else mode.upper()
                    text = f"Cast({{out{out}}}, {{x{x}}}, RoundMode::CAST_{word}, {{count}});"
                    yield Instruction(f"{mode} to {to}", "Cast", {source: needs | also}, text)


_GROUPS = (
    _arithmetic,
    _strided,
    _bits,
    _masks,
    _library,
    _power,
    _moves,
    _boxes,
    _reductions,
    _sorting,
    _picks,
    _ordered,
    _products,
    _log_sums,
    _casts,
)
INSTRUCTIONS = [instruction for group in _GROUPS for instruction in group()]


def instructions_with(features: Feature) -> Mapping[str, Instruction]:
    """The instructions of a chip, by mnemonic. A later record overrides an earlier one."""
    return {
        mnemonic(one.step, element, one.form): one
        for one in INSTRUCTIONS
        for element, needs in one.types.items()
        if needs in features
    }
