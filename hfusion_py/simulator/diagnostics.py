"""Puts what the C++ compiler and a dying program say at the user's own line."""

import re
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from hfusion_py.errors import HFusionError, Location, decode_text, did_you_mean
from hfusion_py.simulator.compiler import INCLUDE_DIR, execute

_PLACED = re.compile(r"^(.+?):(\d+):(?:(\d+):)? +(?:(?:fatal )?(error): )?(.*)$", re.MULTILINE)
_NOT_MODELLED = "docs/reference/model.md lists what the model has, and what it leaves out"
_CUBE = (
    r"Mmad\w*|Fixpipe\w*|LoadData\w*|Matmul\w*|TCubeTiling|REGIST_MATMUL_OBJ|PIPE_(?:M|FIX|MTE1)"
)
_REGISTERS = r"MicroAPI|Reg|RegTensor|MaskReg|__VEC_SCOPE__|__sim[dt]_vf__|Simt"
_LACKING = (
    (rf"\b({_CUBE}|matmul_tiling)\b", "the model lacks the cube unit, and so {0}"),
    (
        r"'((?:[AB]|CO|C)[12])' is not a member of .*Position",
        "the model lacks the cube unit, and so {0}",
    ),
    (rf"\b({_REGISTERS})\b", "the model lacks the 950's register API, and so {0}"),
    # The first of each pair is how g++ says it, and the second how clang++ does.
    (r"'(\w+)' is not a member of '(AscendC[\w:]*)'", "the model lacks {1}::{0}"),
    (r"no \w+ named '(\w+)' in (?:namespace )?'(AscendC[\w:]*)", "the model lacks {1}::{0}"),
    (r"'(\w+)' in namespace '(AscendC[\w:]*)' does not name", "the model lacks {1}::{0}"),
    (r"(AscendC::\w+).* has no member named '(\w+)'", "the model lacks {0}::{1}"),
    (r"'(AscendC::[\w:]+)' has not been declared", "the model lacks {0}"),
    (r"'(acl\w+|ACL_\w+)' (?:was not declared|does not name|has not been)", "the model lacks {0}"),
    (r"(?:undeclared identifier|unknown type name) '(acl\w+|ACL_\w+)'", "the model lacks {0}"),
    (
        r"'([A-Z_]\w+)' (?:was not declared|does not name|has not been)",
        "{0} is not declared, here or in the model",
    ),
    (
        r"(?:undeclared identifier|unknown type name) '([A-Z_]\w+)'",
        "{0} is not declared, here or in the model",
    ),
    (r"static.assert.*?(the model lacks [^\"]*)", "{0}"),
)
_MISSING_HEADER = r"(\S+): No such file or directory|'(.+)' file not found"
_NO_OVERLOAD = r"no matching (?:member )?function for call to '(?:[^(]*::)?(\w+)[<(']"


class UndefinedSymbol(HFusionError):
    """The files compile, but another is needed to link them."""


def is_users(file: str) -> bool:
    path, others = Path(file).resolve(), (INCLUDE_DIR.resolve(), "/usr/include", "/usr/lib")
    return path.is_file() and not any(path.is_relative_to(str(folder)) for folder in others)


def compile_error(output: str) -> HFusionError:
    """The first error. One in a header of the model is put at the call that led there."""
    lines = list(_PLACED.finditer(_readable(output)))
    first = next((number for number, line in enumerate(lines) if line[4]), None)
    if first is None:
        return _link_error(output)
    message = lines[first][5]
    # g++ names the call before the error, and clang++ after it.
    around = [lines[first], *lines[:first], *lines[first + 1 :]]
    location = _first_of_the_users(around)
    # An unknown type is named only by the line's second error.
    on_the_line = "\n".join(
        one[5] for one in lines if one[4] and one.group(1, 2) == lines[first].group(1, 2)
    )
    for pattern, template in _LACKING:
        if found := re.search(pattern, on_the_line):
            suggested = re.findall(r"did you mean '([\w:]+)'", message)
            name = max(found.groups(), key=lambda part: not part.startswith("AscendC"))
            hint = did_you_mean(name, suggested, cutoff=0.85) or _NOT_MODELLED
            return HFusionError(template.format(*found.groups()), location, hint)
    if header := missing_header(message):
        message = f"'{header}' is not on the include path, nor a header of the model"
        return HFusionError(message, location, "give its folder with -I, or in include_dirs")
    found, later = re.search(_NO_OVERLOAD, message), lines[first + 1 :]
    if found and any(str(INCLUDE_DIR) in line[1] and "candidate" in line[5] for line in later):
        return HFusionError(
            f"the model has no form of {found[1]} for these arguments", location, message
        )
    return HFusionError(message, location)


def missing_header(output: str) -> str | None:
    found = re.search(_MISSING_HEADER, output)
    return found and (found[1] or found[2])


def error_lines(output: str) -> set[int]:
    return {int(line[2]) for line in _PLACED.finditer(output) if line[4]}


def undefined_in_conditions(output: str) -> dict[str, Location | None]:
    """The names that an `#if` took for 0, from the warnings of -Wundef."""
    lines = list(_PLACED.finditer(output))
    return {
        found[1]: _first_of_the_users(lines[number:])
        for number, line in reversed(list(enumerate(lines)))
        if (found := re.match(r"warning: .(\w+). is not defined, evaluates to 0", line[5]))
    }


def _readable(output: str) -> str:
    """The compiler quotes the source's own bytes, and spells a Chinese name as escapes."""
    lines = output.encode(errors="surrogateescape").split(b"\n")
    text = "\n".join(map(decode_text, lines))
    return re.sub(r"\\U(000[0-9a-f]{5})", lambda escape: chr(int(escape[1], 16)), text)


def _first_of_the_users(lines: Sequence[re.Match[str]]) -> Location | None:
    at = next((line for line in lines if is_users(line[1])), None)
    if at is None:
        return None
    # g++ counts columns as a terminal does.
    text, column, width = _line_of(at[1], int(at[2])), 0, 1
    while column < len(text) and width < int(at[3] or 1):
        wide = unicodedata.east_asian_width(text[column]) in "WF"
        width += 8 - (width - 1) % 8 if text[column] == "\t" else 1 + wide
        column += 1
    return Location(at[1], int(at[2]), column + 1)


def _line_of(file: str, line: int) -> str:
    try:
        return read_source(Path(file)).split("\n")[line - 1]
    except (OSError, IndexError):
        return ""


def read_source(path: Path) -> str:
    return re.sub(r"\r\n?", "\n", decode_text(path.read_bytes()))


def _link_error(output: str) -> HFusionError:
    if re.search(r"undefined reference to `main'|\"_main\"", output):
        return HFusionError("the program has no main", hint="hf.load_kernel calls a kernel alone")
    missing = re.search(r"(?:^(.+?):(\d+).*?)?undefined reference to `(.*)'", output, re.MULTILINE)
    if not missing:
        return HFusionError("the C++ compiler failed:\n" + "\n".join(output.splitlines()[:20]))
    location = (
        Location(missing[1], int(missing[2]), 1) if missing[1] and is_users(missing[1]) else None
    )
    return UndefinedSymbol(
        f"nothing defines {missing[3]}", location, "name each of the program's files"
    )


def locate(file: str, line: int) -> Location:
    """The first character of the line."""
    text = _line_of(file, line)
    return Location(file, line, len(text) - len(text.lstrip()) + 1)


def innermost(program: Path, frames: Sequence[int]) -> Location | None:
    """The user's line on a call stack, if binutils can tell."""
    if not frames or not (tool := shutil.which("addr2line")):
        return None
    # A return address lies after its call.
    addresses = [hex(max(frame - 1, 0)) for frame in frames]
    found = re.findall(
        r"^(.+):(\d+)", execute([tool, "-e", str(program), *addresses]).stdout, re.MULTILINE
    )
    return next((locate(file, int(line)) for file, line in found if is_users(file)), None)
