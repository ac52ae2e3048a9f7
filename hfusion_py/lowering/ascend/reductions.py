"""Recipes for reductions."""

import math
from collections.abc import Callable
from typing import NamedTuple

from hfusion_py.lowering.ascend.integers import flip_sign
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.numerics.elements import BF16, F16, F32, I8, I16, I32, I64
from hfusion_py.numerics.terms import select

_WIDER = {F16: F32, I16: I32}
_ANY = {"add", "vor", "max_signed", "max_unsigned"}
"""The combiners that mean "or" on i1."""


class Reduction(NamedTuple):
    """A reduction as `parts` that the chip can reduce, and a `finish` to apply to their totals."""

    parts: list[tuple[str, Lanes]]
    finish: Callable[..., Lanes]

    def then(self, step: Callable[[Lanes], Lanes]) -> "Reduction":
        return Reduction(self.parts, lambda *totals: step(self.finish(*totals)))


def reduction(function: str, x: Lanes) -> Reduction:
    """The recipe for a reduction. On an empty row it still gives the identity of `function`."""
    element = x.element
    if element.is_bool:
        if function == "vxor":
            return reduction("add", x.to(I32)).then(lambda count: (count & 1).equals(1))
        extreme = "maxf" if function in _ANY else "minf"
        return reduction(extreme, x.to(F16)).then(lambda total: total > 0)
    if element == BF16 or (element == F16 and function == "mul"):
        return reduction(function, x.to(F32)).then(lambda total: total.to(element))
    if function in ("maxnumf", "minnumf"):
        neutral = -math.inf if function == "maxnumf" else math.inf
        numbers = (function.replace("num", ""), select(x.is_number, x, neutral))
        found = ("maxf", x.is_number.to(F16))
        return Reduction([numbers, found], lambda total, any: select(any > 0, total, math.nan))
    if function.endswith("_unsigned") and (element != I64 or x.builder.has("add", I64)):
        return reduction(function.replace("unsigned", "signed"), flip_sign(x)).then(flip_sign)
    if element == I8:
        saturate = function.endswith("_signed")
        return reduction(function, x.to(I16)).then(lambda total: total.to(I8, saturate=saturate))
    return Reduction([(function, x)], lambda total: total)


def scan(function: str, x: Lanes) -> Reduction:
    """The recipe for a scan: that of the reduction, widened to lanes of 32 bits."""
    recipe = reduction(function, x)
    wide = [(name, x.to(_WIDER.get(x.element, x.element))) for name, x in recipe.parts]

    def finish(*totals: Lanes) -> Lanes:
        pairs = zip(totals, recipe.parts, strict=True)
        return recipe.finish(*(total.to(x.element) for total, (_, x) in pairs))

    return Reduction(wide, finish)


def choice(function: str, x: Lanes) -> Reduction:
    """The recipe for an arg-reduction: an order-preserving conversion, and its inverse."""
    element, unsigned = x.element, function.endswith("_unsigned")
    if element.bits >= 32 and unsigned:
        return choice(function.replace("unsigned", "signed"), flip_sign(x)).then(flip_sign)
    if element.bits >= 32:
        return Reduction([(function, x)], lambda value: value)
    part = f"{function[:3]}f", x.to(F32, unsigned=unsigned)
    return Reduction(
        [part], lambda v: (v if element.is_float else v.to(I32, saturate=True)).to(element)
    )
