"""Reads `--arg`: a type such as `x: f16|f32[?]|[?, ?]`, or values such as `dim = 0|-1`."""

import ast
import re
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.specs import Spec

MOST_VARIANTS = 256
_MOST_RANK = 8
"""As for CANN's own operators."""
_TYPES = re.compile(r"(\w+(?:\|\w+)*?)(\[[^\[\]]*\](?:\|\[[^\[\]]*\])*)?(\|None)?")
_HINT = "write a name and a type, as in 'x: f16[?]', 'p: f32' or 'x: f16|f32[?]|[?, ?]'"


class _Types(NamedTuple):
    dtypes: list[str]
    shapes: list[str]


def declared_calls(declarations: Sequence[str]) -> list[dict[str, Any]]:
    """Each call that they describe, with a `Spec` or a value for each name.

    The arguments' lists of dtypes go together by position, as an `OpDef`'s do, and so do their
    lists of shapes. Every dtype comes with every shape, and with every choice of values.
    """
    choices: dict[str, list[Any]] = {}
    for declaration in declarations:
        found = re.fullmatch(r"\s*(\w+)\s*([:=])(.*)", declaration, re.DOTALL)
        if not (found and found[1].isidentifier()):
            raise HFusionError(f"cannot read the argument '{declaration[:40]}'", hint=_HINT)
        if found[1] in choices:
            raise HFusionError(f"the argument '{found[1]}' is given twice")
        choices[found[1]] = (_types if found[2] == ":" else _values)(found[3].strip())
    typed = {name: own[0] for name, own in choices.items() if isinstance(own[0], _Types)}
    _expand_ranks([types.shapes for types in typed.values()])
    counts = [_common_length(typed, part) for part in _Types._fields]
    if prod(counts) * prod(map(len, choices.values())) > MOST_VARIANTS:
        raise HFusionError(f"these arguments make more than {MOST_VARIANTS} variants")
    return [
        {
            name: Spec(x.dtypes[d % len(x.dtypes)] + x.shapes[s % len(x.shapes)])
            if isinstance(x, _Types)
            else x
            for name, x in zip(choices, chosen, strict=True)
        }
        for *chosen, s, d in product(*choices.values(), *map(range, reversed(counts)))
    ]


def _types(text: str) -> list[_Types | None]:
    if not (found := _TYPES.fullmatch(re.sub(r"\s*([|\[])\s*", r"\1", text))):
        raise HFusionError(f"cannot read the type '{text[:40]}'", hint=_HINT)
    return [_Types(found[1].split("|"), (found[2] or "").split("|")), *[None] * bool(found[3])]


def _values(text: str) -> list[Any]:
    try:
        node, values = ast.parse(text, mode="eval").body, list[Any]()
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
            values.insert(0, ast.literal_eval(node.right))
            node = node.left
        return [ast.literal_eval(node), *values]
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        hint = """write Python literals, as in 'dim = 0|-1' or 'mode = "sum"|"mean"'"""
        raise HFusionError(f"cannot read the value '{text[:40]}'", hint=hint) from None


def _expand_ranks(lists: list[list[str]]) -> None:
    """Replaces a lone `[..., n]` by `[n]|[_0, n]|[_0, _1, n]` and so on, up to the highest rank."""
    open_ended = [
        shapes for shapes in lists if len(shapes) == 1 and re.match(r"\[\s*\.\.\.", shapes[0])
    ]
    tails = [shapes[0][1:-1].split(",")[1:] for shapes in open_ended]
    counts = range(not all(tails), max(_MOST_RANK - max(map(len, tails), default=0), 1) + 1)
    for shapes, tail in zip(open_ended, tails, strict=True):
        shapes[:] = (f"[{','.join([*(f'_{n}' for n in range(count)), *tail])}]" for count in counts)


def _common_length(typed: dict[str, _Types], part: str) -> int:
    lengths = {len(getattr(types, part)): name for name, types in typed.items()}
    if len(several := sorted(lengths.keys() - {1})) > 1:
        few, many = several[:2]
        message = f"{lengths[few]} has {few} {part} and {lengths[many]} has {many}"
        raise HFusionError(message, hint="they go together by position, so give one or as many")
    return max(lengths, default=1)
