"""Reads and rewrites a user's preprocessed Ascend C: its launches, kernels and tiling struct."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.errors import HFusionError

KERNEL_MARK = "NPU_MODEL_KERNEL"
"""What `__global__` becomes."""

_LITERAL = (
    r"""R"(?P<fence>\w*)\((?s:.*?)\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|(?<!\d)'(?:\\.|[^'\\\n])+'"""
)
_LAUNCH = re.compile(rf"{_LITERAL}|operator\s*<<|<<<(?P<config>(?s:.*?))>>>(?!>)")
_SCOPES = re.compile(
    rf"{_LITERAL}|\bnamespace\s+(?P<namespace>[\w:]+)\s*\{{|[{{}}]"
    rf"|\b{KERNEL_MARK}\b[^;{{]*?\b(?P<kernel>(?!__attribute__)\w+)\s*\((?P<parameters>[^;{{()]*)\)\s*(?=\{{)"
)
_C_TYPES = {"f2": "half", "f4": "float", "f8": "double", "b1": "bool"} | {
    f"{kind}{size}": f"{prefix}int{8 * size}_t"
    for kind, prefix in (("i", ""), ("u", "u"))
    for size in (1, 2, 4, 8)
}


class Signature(NamedTuple):
    name: str
    """With its namespaces."""
    parameters: list[str]
    is_template: bool


def as_cpp(text: str) -> str:
    """Turns `kernel<<<config>>>(...)` into a call of user/launch.h. Every line keeps its number."""
    pieces, done = [], 0
    for launch in _LAUNCH.finditer(text):
        if launch["config"] is not None:
            start = _callee_start(text, launch.start())
            call = f"[&](auto... passed) {{ {text[start : launch.start()]}(passed...); }}"
            launcher = f"::npu_model::Launcher(::npu_model::Site::Here(), {launch['config']})"
            pieces += [text[done:start], f" {launcher}({call})"]
            done = launch.end()
    return "".join([*pieces, text[done:]]).replace(KERNEL_MARK, " " * len("__global__"))


def _callee_start(text: str, end: int) -> int:
    """Walks back over a qualified name and its template arguments."""
    at, depth = len(text[:end].rstrip()), 0
    while at and (depth or text[at - 1] == ">"):
        at -= 1
        depth += {">": 1, "<": -1}.get(text[at], 0)
    start = max(at - 400, 0)
    name = re.search(r"(?:::)?(?:\w+::)*\w+\s*$", text[start:at])
    return start + name.start() if name else at


def kernels_in(text: str) -> Iterator[Signature]:
    scopes: list[str | None] = []
    text = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    for token in _SCOPES.finditer(text):
        if token["kernel"]:
            names = re.findall(r"(\w+)\s*(?:=[^,]*)?(?:,|$)", token["parameters"])
            before = re.split("[;}]", text[max(token.start() - 1000, 0) : token.start()])[-1]
            name = "::".join(filter(None, [*scopes, token["kernel"]]))
            yield Signature(name, names, bool(re.search(r"\btemplate\b", before)))
        elif token["namespace"] or token[0] == "{":
            scopes.append(token["namespace"])
        elif token[0] == "}" and scopes:
            scopes.pop()


def lacks_tiling_struct(text: str) -> bool:
    """Whether it uses GET_TILING_DATA on a struct that CANN's build would have generated."""
    return "NpuModelTiling" in text and "using NpuModelTiling" not in text


def tested_keys(text: str) -> list[str]:
    """The tiling keys, where no TILING_KEY_VAR chooses among them."""
    return list(dict.fromkeys(re.findall(r"::npu_model::IsFirstKey\(\s*([^()]+?)\s*\)", text)))


def struct_of(dtype: np.dtype[Any]) -> str:
    """A C++ struct with the layout of a record."""
    members, end = [], 0
    for name, (field, offset, *_) in sorted((dtype.fields or {}).items(), key=lambda f: f[1][1]):
        item = field.base
        kind = struct_of(item) if item.fields else _C_TYPES.get(f"{item.kind}{item.itemsize}")
        if kind is None or not item.isnative or not name.isidentifier() or offset < end:
            raise HFusionError(f"the tiling record's field '{name}' ({field}) has no form in C++")
        members += [f"char npuModelGap{end}[{offset - end}];"] * (offset > end)
        members.append(f"{kind} {name}{''.join(f'[{size}]' for size in field.shape)};")
        end = offset + field.itemsize
    members += [f"char npuModelGap{end}[{dtype.itemsize - end}];"] * (dtype.itemsize > end)
    return f"struct __attribute__((packed)) {{ {' '.join(members)} }}"
