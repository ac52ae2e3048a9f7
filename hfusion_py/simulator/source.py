"""Reads and rewrites a user's preprocessed Ascend C: its kernels, launches and assertions."""

import ctypes
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

KERNEL_MARK = "NPU_MODEL_KERNEL"
"""What `__global__` becomes."""
START_MARK = "NPU_MODEL_START"
"""Stands between the prelude and the user's text."""

_LITERAL = (
    r"""R"(?P<fence>\w*)\((?s:.*?)\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|(?<!\d)'(?:\\.|[^'\\\n])+'"""
)
_LAUNCH = re.compile(rf"{_LITERAL}|operator\s*<<|<<<(?P<config>(?s:.*?))>>>(?!>)")
_SCOPES = re.compile(
    rf"{_LITERAL}|\bnamespace\s+(?P<namespace>[\w:]+)\s*\{{|[{{}}]"
    rf"|\b{KERNEL_MARK}\b[^;{{]*?\b(?P<kernel>(?!__attribute__)\w+)\s*\((?P<parameters>[^;{{()]*)\)\s*(?=\{{)"
)
_ASSERT = re.compile(r"NPU_MODEL_ASSERT_START(.*?)NPU_MODEL_ASSERT_END", re.DOTALL)


class Signature(NamedTuple):
    name: str
    """With its namespaces."""
    parameters: list[str]
    is_template: bool


def as_cpp(text: str) -> str:
    """Turns `kernel<<<config>>>(...)` into a call of user/launch.h. Every line keeps its number."""
    text = re.sub(r"\b__mix__\s*\(([^()]*)\)([^;{]*)(\{?)", _with_ratio, _ASSERT.sub(r"\1", text))
    declared = rf"\b{KERNEL_MARK}\b([^;{{]*?)\b(?!__attribute__)(\w+)(?=\s*[(<][^(])"
    text = re.sub(declared, lambda one: f"          {one[1]}{_own_name(one[2])}", text)
    return _with_launches(text, _launcher).replace(KERNEL_MARK, "").replace(START_MARK, "")


def _launcher(kernel: str, config: str) -> str:
    call = f"[&](auto... passed) {{ {_own_name(kernel)}(passed...); }}"
    return f" ::npu_model::Launcher(::npu_model::Site::Here(), {config})({call})"


def _with_launches(text: str, replacement: Callable[[str, str], str]) -> str:
    """Replaces each `kernel<<<config>>>`."""
    pieces, done = [], 0
    for launch in _LAUNCH.finditer(text):
        if launch["config"] is not None:
            start = _callee_start(text, launch.start())
            pieces += [
                text[done:start],
                replacement(text[start : launch.start()], launch["config"]),
            ]
            done = launch.end()
    return "".join([*pieces, text[done:]])


def _with_ratio(found: re.Match[str]) -> str:
    """`__mix__(1, 2)` gives each block two vector cores."""
    ratio = 2 if re.fullmatch(r"\s*1\s*,\s*2\s*", found[1]) else 1
    return found[2] + (found[3] and f"{{ ::npu_model::SetTaskRatio({ratio}, false);")


def _own_name(kernel: str) -> str:
    """The chip has no C library, so a kernel may be called `div`. Here it needs another name."""

    def renamed(name: re.Match[str]) -> str:
        is_taken = name[0] in ("min", "max") or hasattr(ctypes.CDLL(None), name[0])
        return name[0] + "_kernel_" * is_taken

    return re.sub(r"\w+(?=\s*(<|$))", renamed, kernel, count=1, flags=re.ASCII)


def with_declarations(text: str, declarations: str) -> str:
    """Puts one line of C++ before the user's text."""
    return text.replace(START_MARK, f"{declarations} {START_MARK}", 1)


def with_main(text: str, kernel: str, cast: str = "") -> str:
    """Adds a `main` that calls the kernel on what launch.py lays out."""
    # No other launch will run, and CANN's compiler for kernels does not look at them.
    text = _with_launches(text, lambda kernel, config: "[](auto...) {}" + "\n" * config.count("\n"))
    call = f"return ::npu_model::CallKernel({cast}&::{_own_name(kernel)}, words);"
    return f'{text}\n# 1 "<model>"\nint main(int, char** words) {{ {call} }}\n'


def with_launchers(units: Sequence[str]) -> Iterator[str]:
    """Defines each function that ACLRT_LAUNCH_KERNEL calls, in the file that has its kernel."""
    wanted = set(re.findall(r"return npu_model_launch_(\w+)\(", "".join(units)))
    for text in units:
        for name in sorted(wanted and wanted & {kernel.name for kernel in kernels_in(text)}):
            text += (
                f'\n# 1 "<model>"\nvoid npu_model_launch_{name}(int64_t cores, '
                "const std::vector<npu_model::Passed>& given) { "
                'npu_model::LaunchWith({"the launch", {}}, cores, '
                f"{_own_name(name)}, given); }}\n"
            )
        yield text


def without_assertions(text: str, lines: Collection[int]) -> str:
    """Drops each ASSERT that is on one of the lines, or just after it."""

    def kept(found: re.Match[str]) -> str:
        line = re.search(r", (\d+)\}\}", found[1])
        if line and any(0 <= int(line[1]) - one <= 3 for one in lines):
            return re.sub(r"(?m)^(?!# \d).+", "", found[1])
        return found[0]

    return _ASSERT.sub(kept, text)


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
