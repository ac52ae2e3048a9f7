"""Pieces of C++ text: safe names and comments, literals, and indented lines."""

import keyword
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import PurePath

import numpy as np

from hfusion_py.dialect import vec
from hfusion_py.errors import Location
from hfusion_py.numerics.elements import BF16, F16, F32, Array, Element
from hfusion_py.targets.instructions import C_TYPES

_WIDTH = 120
_LONGEST_NAME = 48
_KEYWORDS = """alignas alignof asm auto bitand bitor bool case catch char compl concept const
    consteval constexpr constinit decltype default delete do double enum errno explicit export
    extern false float friend goto half inline int linux long mutable namespace new noexcept nullptr
    operator private protected public register requires short signed sizeof static stderr stdin
    stdout struct switch template this throw true typedef typeid typename union unix unsigned using
    virtual void volatile xor"""
# CANN generates a function whose parameters have the arguments' names, beside these of its own.
_GENERATED = """aclInExecutor attrDesc currentSocName dfxId executor executorSpace
    inContWorkspaceSize inUnContTensors inputDesc nnopExecutor opType out outputDesc ret socNameList
    socNameListLen socSupportList socSupportListLen stream supportList tiling tilingId timeStamp
    viewcopyExecutor viewcopyTensors viewcopyWsSize workspace workspaceSize tilingKey"""
_STANDARD = {
    "cmath": r"\bNAN\b|HUGE_VAL|"
    r"std::(f?abs|fmod|pow|sqrt|exp|log|sin|cos|tan|floor|ceil|trunc|nearby|is[nif])",
    "cstdlib": r"std::(abs|strto)",
    "cstring": r"std::strcmp",
    "memory": r"std::shared_ptr",
    "type_traits": r"std::is_same",
    "vector": r"std::vector",
}
"""The standard headers that are included only where they are used."""
_RESERVED = {*keyword.kwlist, *_KEYWORDS.split(), *_GENERATED.split()}


def words_of(name: str, fallback: str) -> list[str]:
    """Lower-case ASCII words, cut so that CamelCase and snake_case convert both ways."""
    words: list[str] = []
    for word in re.findall(r"[a-z0-9]+", name[:_LONGEST_NAME].lower()):
        if words and (word[0].isdigit() or len(words[-1]) == 1):
            words[-1] += word
        else:
            words.append(fallback + word if word[0].isdigit() else word)
    return words or [fallback]


def camel(words: Iterable[str]) -> str:
    return "".join(word[0].upper() + word[1:] for word in words)


def variable_name(wanted: str) -> str:
    first, *rest = words_of(re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", wanted), "arg")
    return first + camel(rest)


class Names:
    """Gives out identifiers that C++ and Python accept, each only once."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)

    def new(self, wanted: str) -> str:
        name = stem = variable_name(wanted)
        number = 0
        while name in self._taken:
            name, number = f"{stem}{number}", number + 1
        self._taken.add(name)
        return name


def harmless(text: str) -> str:
    """The user's text, unable to end a comment, a string or a code span, or to open a tag."""
    return re.sub(r"[^A-Za-z0-9 _.,:;+=@%()\[\]'-]", "_", text)


def c_string(text: str) -> str:
    """A literal with exactly this text. Every byte that could mean more is escaped."""

    def escaped(found: re.Match[str]) -> str:
        known = {'"': '\\"', "\\": "\\\\", "\n": "\\n"}.get(found[0])
        return known or "".join(f"\\{byte:03o}" for byte in found[0].encode(errors="replace"))

    return '"' + re.sub(r'[^ -~]|["\\]|(?<=\?)\?', escaped, text) + '"'


def code_span(text: str) -> str:
    """For Markdown, and for a comment."""
    return "`" + re.sub(r"[^ -~]|`", "_", text) + "`"


def standard_includes(code: str) -> list[str]:
    return [f"#include <{header}>" for header, uses in _STANDARD.items() if re.search(uses, code)]


def place(location: Location | None, quote: str = "") -> str:
    if location is None:
        return ""
    return f"{quote}{harmless(PurePath(location.file).name)}:{location.line}{quote}: "


def integer(number: int) -> str:
    return "INT64_MIN" if number == -(2**63) else str(number)


def literal(value: Array, element: Element) -> str:
    """A literal for device code. Its type is exactly the element's, as templates need."""
    name = C_TYPES[element.name]
    if element.is_int:
        plain = element.bits == 32 and int(value) != -(2**31)
        return str(int(value)) if plain else f"{name}({integer(int(value))})"
    if not np.isfinite(value.astype(np.float32)):
        bits = int(value.view(element.unsigned_dtype))
        return f"OfBits<{name}>(0x{bits:X} /* {float(value)} */)"
    return from_float(f"{np.float32(value)!s}f", element)


def from_float(expression: str, element: Element) -> str:
    return {F32: "{}", F16: "half({})", BF16: "ToBfloat16({})"}[element].format(expression)


def field_type(element: Element) -> str:
    """How the host and the tiling data hold a scalar. A float holds every f16 and bf16."""
    return "float" if element.is_float else C_TYPES[element.name]


def affine(offset: str, terms: Iterable[tuple[str, str]]) -> str:
    """The offset plus each index times its stride."""
    parts = [index if by == "1" else f"{index} * {by}" for index, by in terms if by != "0"]
    return " + ".join([offset] * (offset != "0") + parts) or "0"


def lanes_of(shape: vec.Shape, rows: str, columns: str, full: str) -> str:
    if shape.has_rows:
        return full if shape.has_columns else rows
    return columns if shape.has_columns else "1"


@cache
def support_file(name: str) -> str:
    return (files("hfusion_py.backends.ascendc") / "support" / name).read_text(encoding="utf-8")


def fill(template: str, /, **fields: object) -> list[str]:
    """The lines of a file in `support/`, with each `%field%` replaced.

    A field that is a list stands on a line of its own, and gives any number of lines.
    """
    lines = []
    for line in support_file(template).splitlines():
        alone = re.fullmatch(r"( *)%(\w+)%", line)
        if alone and isinstance(listed := fields[alone[2]], list):
            lines += [one and alone[1] + one for one in listed]
        else:
            lines.append(re.sub(r"%(\w+)%", lambda found: str(fields[found[1]]), line))
    return lines


class Lines:
    def __init__(self, lines: Iterable[str] = ()) -> None:
        self.lines = list(lines)
        self._depth = 0

    def add(self, *lines: str) -> None:
        self.lines += [line and "    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, head: str, end: str = "}", *, own_line: bool = False) -> Iterator[None]:
        """`own_line` puts the brace under the head, as for a function."""
        self.add(*([head, "{"] if own_line else [f"{head} {{".lstrip()]))
        self._depth += 1
        yield
        self._depth -= 1
        self.add(end)

    def label(self, text: str) -> None:
        self.lines.append("    " * (self._depth - 1) + text)

    def __str__(self) -> str:
        return "".join(f"{piece}\n" for line in self.lines for piece in _wrapped(line))


def _wrapped(line: str) -> list[str]:
    """Breaks after `&&`, and the commas of the outermost brackets. Comments stay whole."""
    if len(line) <= _WIDTH or "//" in line:
        return [line]
    indent, pieces, depth = " " * (len(line) - len(line.lstrip()) + 4), [""], 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|&&|.', line):
        depth += (token in "({") - (token in ")}")
        pieces[-1] += token
        if (token == "," and depth == 1) or token == "&&":
            pieces.append("")
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) > _WIDTH:
            lines.append(indent + piece.lstrip())
        else:
            lines[-1] += piece
    return lines
