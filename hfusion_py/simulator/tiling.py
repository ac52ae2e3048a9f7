"""What CANN's build generates for a kernel: its tiling struct, and the arguments of its template.

These functions read the preprocessed kernel, in which the macros of user/frame.h leave notes.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.errors import HFusionError
from hfusion_py.simulator import dtypes
from hfusion_py.simulator.source import with_declarations

_NOTE = re.compile(r'static_assert\(true, "npu_model "\s*"(\w+) ((?:\\.|[^"\\])*)"\)')
_FIELD = re.compile(r'<\s*(\w+) "(\w*)"\s*:([^>]*)>')
_LIST_MODE, _FIRST_OPERAND = 1, 100_000_000


class Field(NamedTuple):
    """A TILING_DATA_FIELD_DEF."""

    owner: str
    type: str
    name: str
    length: int
    """0 unless it is an array."""
    nests: bool


class Structs(NamedTuple):
    """What a host declares with BEGIN_TILING_DATA_DEF."""

    fields: Sequence[Field]
    registered: Mapping[str, str]
    """The struct of each operator, and of `Operator_KEY` where a tiling key has its own."""

    def declared_in(self, text: str, operator: str, key: object) -> str:
        """Gives the kernel these structs, unless it has registered its own."""
        chosen = self.registered.get(f"{operator}_{key}") or self.registered.get(operator)
        if chosen is None or "using NpuModelTiling" in text:
            return text
        if f'kNpuModelName = "{chosen}"' in text:  # It includes the host's header.
            own = f"namespace optiling {{ struct {chosen}; }} using NpuModelTiling = optiling::"
            return with_declarations(text, f"{own}{chosen};")
        members: dict[str, list[Field]] = {chosen: []}
        for field in self.fields:
            members[field.owner] = [*members.pop(field.owner, []), field]
        structs = " ".join(f"struct {name} {{ {_body(own)} }};" for name, own in members.items())
        names = "".join(
            f"using npu_model_tiling::{name}; "
            for name in members
            if not re.search(rf"\b(struct|class)\s+{name}\s*\{{", text)
        )
        chosen = f"using NpuModelTiling = npu_model_tiling::{chosen};"
        return with_declarations(
            text, f"namespace npu_model_tiling {{ {structs} }} {names}{chosen}"
        )


def _body(fields: Sequence[Field]) -> str:
    """A nested struct starts and ends on a multiple of 8 bytes."""
    return " ".join(
        "alignas(8) " * (field.nests or (n > 0 and fields[n - 1].nests))
        + f"{field.type.removeprefix('optiling::')} {field.name}"
        + f"[{field.length}]" * bool(field.length)
        + ";"
        for n, field in enumerate(fields)
    )


def reads_tiling(text: str) -> bool:
    return '{"GET_TILING_DATA", {"' in text


def lacks_struct(text: str) -> bool:
    """Whether it uses GET_TILING_DATA on a struct that CANN's build would have generated."""
    return "NpuModelTiling" in text and "using NpuModelTiling" not in text


def with_record(text: str, dtype: np.dtype[Any]) -> str:
    """Makes the tiling struct from a numpy record."""
    return with_declarations(text, f"using NpuModelTiling = {_struct_of(dtype)};")


def _struct_of(dtype: np.dtype[Any]) -> str:
    members, end = [], 0
    for name, (field, offset, *_) in sorted((dtype.fields or {}).items(), key=lambda f: f[1][1]):
        item = field.base
        is_known = item.fields or item in dtypes.NAME_OF_DTYPE
        if not is_known or not name.isidentifier() or offset < end:
            raise HFusionError(f"the tiling record's field '{name}' ({field}) has no form in C++")
        kind = _struct_of(item) if item.fields else dtypes.in_cpp(dtypes.NAME_OF_DTYPE[item])
        members += [f"char npuModelGap{end}[{offset - end}];"] * (offset > end)
        members.append(f"{kind} {name}{''.join(f'[{size}]' for size in field.shape)};")
        end = offset + field.itemsize
    members += [f"char npuModelGap{end}[{dtype.itemsize - end}];"] * (dtype.itemsize > end)
    return f"struct __attribute__((packed)) {{ {' '.join(members)} }}"


def open_keys(text: str) -> list[str]:
    """The tiling keys that it tests, where no TILING_KEY_VAR chooses among them."""
    return list(dict.fromkeys(re.findall(r"::npu_model::IsFirstKey\(\s*([^()]+?)\s*\)", text)))


def for_key(text: str, key: int) -> tuple[str, str]:
    """The kernel as it is built for a key, and its template arguments, such as `<half, 2>`."""
    notes = [(kind, note.replace('\\"', '"')) for kind, note in _NOTE.findall(text)]
    for kind, note in notes:
        if kind == "struct":
            struct, _, condition = note.partition(" if ")
            holds = condition.strip('"').replace("TILING_KEY_VAR", f"{key}UL")
            text = _with_struct(text, f"std::conditional_t<({holds}), {struct}, NpuModelTiling>")
    declared = next((note for kind, note in notes if kind == "declares"), None)
    if declared is None:
        _require_tested(text, key)
        return text, ""
    fields = list(_fields(declared))
    values = _unpack(key, fields)
    selections = re.findall(r"\[(.*?)\]", " ".join(n for kind, n in notes if kind == "selects"))
    for selection in selections or [""]:
        if all(values.get(one.name, one.values[0]) in one.values for one in _fields(selection)):
            break
    else:
        chosen = ", ".join(f"{name} = {value}" for name, value in values.items())
        raise HFusionError(f"the tiling key {key} means {chosen}, which ASCENDC_TPL_SEL leaves out")
    if struct_named := re.search(r"struct ([\w:]+)\s*;", selection):
        text = _with_struct(text, struct_named[1])
    for one in _fields(selection):
        if one.kind == "task":
            task = values.get(one.name, one.values[0])
            text += f"\nconst bool npuModelTask = npu_model::SetTaskType({{}}, {task}, true);"
    arguments = (
        dtypes.in_cpp(dtypes.TYPE_NAMES[values[one.name]])
        if one.kind == "type"
        else values[one.name]
        for one in fields
    )
    return text, f"<{', '.join(map(str, arguments))}>"


def _with_struct(text: str, struct: str) -> str:
    return re.sub(r"(?<!using )\bNpuModelTiling\b", lambda _: struct, text)


def _require_tested(text: str, key: int) -> None:
    """CANN builds the kernel only for the keys that it tests."""
    tested = re.findall(rf"\({key}UL == \(\s*([^()]*?)[uUlL]*\s*\)\)", text)
    is_known = "IsAmong(" + str(key) not in text and all(map(str.isdecimal, tested))
    if tested and is_known and key not in map(int, tested):
        hint = f"it tests {', '.join(dict.fromkeys(tested))}"
        raise HFusionError(
            f"the host chose the tiling key {key}, which the kernel lacks", hint=hint
        )


class _KeyField(NamedTuple):
    """One template parameter, as user/template_keys.h notes it."""

    kind: str
    name: str
    bits: int
    values: list[int]


def _fields(note: str) -> Iterator[_KeyField]:
    for kind, name, words in _FIELD.findall(note):
        bits, *values = (_number(word.strip()) for word in words.split(",") if word.strip())
        if kind == "listed" and values[0] == _LIST_MODE:
            values = values[1:]
        elif kind == "listed":
            ends, rest = values[2 : 2 + 2 * values[1]], values[2 + 2 * values[1] :]
            pairs = zip(ends[::2], ends[1::2], strict=True)
            values = [value for first, last in pairs for value in range(first, last + 1)] + rest
        elif kind == "type":
            values = [value for value in values if value < _FIRST_OPERAND]
        yield _KeyField(kind, name, bits, values)


def _number(word: str) -> int:
    known = {"false": 0, "true": 1, **dtypes.NUMBERS}.get(
        word.rpartition("::")[2].removeprefix("C_")
    )
    try:
        return int(word.strip("() uUlL"), 0) if known is None else known
    except ValueError:
        raise HFusionError(
            f"the template tiling key lists '{word}', which is not a number",
            hint="CANN reads these after preprocessing, so make it a macro",
        ) from None


def _unpack(key: int, fields: Sequence[_KeyField]) -> dict[str, int]:
    values, rest = {}, key
    for field in fields:
        rest, value = divmod(rest, 1 << field.bits)
        if field.kind == "listed" and value < len(field.values):
            values[field.name] = field.values[value]
        elif field.kind != "listed" and value in field.values:
            values[field.name] = value
    if rest or len(values) < len(fields):
        raise HFusionError(f"the tiling key {key} is none that ASCENDC_TPL_ARGS_DECL declares")
    return values
