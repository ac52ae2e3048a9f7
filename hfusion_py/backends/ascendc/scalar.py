"""Functions of the table as C++ expressions, for scalar loops and for the tiling function."""

from hfusion_py.numerics.casts import int_range
from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.targets.instructions import C_TYPES

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INEXACT = "({x} % {y} != 0 && ({x} < 0) {test} ({y} < 0))"


def _signed_division(correction: str) -> str:
    return "{y} == 0 ? -1 : {y} == -1 ? {T}(0 - {wx}) : {x} / {y}" + correction


# {ux} is x as unsigned, and {wx} as 64 bits unsigned, in which arithmetic wraps.
_ON_BOOLS = {
    "vand": "{x} & {y}",
    "vor": "{x} | {y}",
    "vxor": "{x} ^ {y}",
    "select": "{x} ? {y} : {z}",
    **{f"v{name}": f"{{x}} {sign} {{y}}" for name, sign in _COMPARISONS.items()},
}
_ON_INTS = {
    **_ON_BOOLS,
    **{f"vu{name}": f"{{ux}} {sign} {{uy}}" for name, sign in _COMPARISONS.items()},
    "add": "{T}({wx} + {wy})",
    "sub": "{T}({wx} - {wy})",
    "mul": "{T}({wx} * {wy})",
    "div": _signed_division(""),
    "floordivsi": _signed_division(" - " + _INEXACT.replace("{test}", "!=")),
    "ceildivsi": _signed_division(" + " + _INEXACT.replace("{test}", "==")),
    "mod": "{y} == 0 ? -1 : {y} == -1 ? 0 : {x} % {y}",
    "div_unsigned": "{y} == 0 ? -1 : {T}({ux} / {uy})",
    "ceildivui": "{y} == 0 ? -1 : {T}({ux} / {uy} + ({ux} % {uy} != 0))",
    "modui": "{y} == 0 ? -1 : {T}({ux} % {uy})",
    "rec": "{x} == 0 ? -1 : 1 / {x}",
    "absi": "{x} < 0 ? {T}(0 - {wx}) : {x}",
    "sign": "({x} > 0) - ({x} < 0)",
    "relu": "{x} < 0 ? 0 : {x}",
    "max_signed": "{x} < {y} ? {y} : {x}",
    "min_signed": "{x} < {y} ? {x} : {y}",
    "max_unsigned": "{ux} < {uy} ? {y} : {x}",
    "min_unsigned": "{ux} < {uy} ? {x} : {y}",
    "vnot": "~{x}",
    "shli": "{uy} < {bits} ? {T}({wx} << {y}) : 0",
    "shrui": "{uy} < {bits} ? {T}({ux} >> {y}) : 0",
    "shrsi": "{x} >> ({uy} < {bits} ? {y} : {bits} - 1)",
}
_ON_FLOATS = {
    **{name: text for name, text in _ON_BOOLS.items() if name not in ("vand", "vor", "vxor")},
    "add": "{x} + {y}",
    "sub": "{x} - {y}",
    "mul": "{x} * {y}",
    "div": "{x} / {y}",
    "negf": "-({x})",
}
_ON_DEVICE = {
    ("powi", False): "{T}(WholePower({x}, {y}))",
    ("mod", True): "ExactRemainder({x}, {y})",
}


def expression(function: str, element: Element, *operands: str, on_device: bool) -> str | None:
    """The C++ for `function`, or None. It may repeat operands, so pass names or literals."""
    table = _ON_BOOLS if element.is_bool else _ON_INTS if element.is_int else _ON_FLOATS
    text = table.get(function) or (on_device and _ON_DEVICE.get((function, element.is_float)))
    if not text or (element.is_float and element.bits != 32):
        return None
    words = {"T": C_TYPES[element.name], "bits": str(element.bits)}
    for name, operand in zip("xyz", operands, strict=False):
        words[name] = operand
        words[f"u{name}"] = f"uint{element.bits}_t({operand})"
        words[f"w{name}"] = f"uint64_t({operand})"
    return text.format(**words)


def cast(operand: str, source: Element, to: Element, rule: CastRule) -> str:
    """The C++ for an integer cast. The caller truncates, by assigning it to the result type."""
    if rule.from_unsigned and not source.is_bool:
        operand = f"uint{source.bits}_t({operand})"
    text = operand
    if rule.saturate and not (source.is_bool or to.is_bool):
        least, most = int_range(source, rule.from_unsigned)
        low, high = int_range(to, rule.to_unsigned)
        text = f"{operand} > {high} ? {high} : {text}" if most > high else text
        text = f"{operand} < {low} ? {low} : {text}" if least < low else text
    return text
