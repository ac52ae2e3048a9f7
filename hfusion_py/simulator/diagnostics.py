"""Puts what the C++ compiler and a dying program say at the user's own line."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from hfusion_py.errors import HFusionError, Location, did_you_mean
from hfusion_py.simulator.compiler import INCLUDE_DIR, execute

_PLACED = re.compile(r"^(.+?):(\d+):(?:(\d+):)? +(?:(?:fatal )?(error): )?(.*)$", re.MULTILINE)
_NOT_MODELLED = "docs/reference/model.md lists what the model has, and what it leaves out"
_LACKING = (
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


def is_users(file: str) -> bool:
    path, others = Path(file).resolve(), (INCLUDE_DIR.resolve(), "/usr/include", "/usr/lib")
    return path.is_file() and not any(path.is_relative_to(str(folder)) for folder in others)


def compile_error(output: str) -> HFusionError:
    """The first error. One in a header of the model is put at the call that led there."""
    lines = list(_PLACED.finditer(output))
    first = next((number for number, line in enumerate(lines) if line[4]), None)
    if first is None:
        return _link_error(output)
    message = lines[first][5]
    # g++ names the call before the error, and clang++ after it.
    around = [lines[first], *lines[:first], *lines[first + 1 :]]
    at = next((line for line in around if is_users(line[1])), None)
    location = at and Location(at[1], int(at[2]), int(at[3] or 1))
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
    if found := re.search(_MISSING_HEADER, message):
        message = f"'{found[1] or found[2]}' is not on the include path, nor a header of the model"
        return HFusionError(message, location, "give its folder with -I, or in include_dirs")
    found, later = re.search(_NO_OVERLOAD, message), lines[first + 1 :]
    if found and any(str(INCLUDE_DIR) in line[1] and "candidate" in line[5] for line in later):
        return HFusionError(
            f"the model has no form of {found[1]} for these arguments", location, message
        )
    return HFusionError(message, location)


def _link_error(output: str) -> HFusionError:
    if re.search(r"undefined reference to `main'|\"_main\"", output):
        return HFusionError("the program has no main", hint="hf.load_kernel calls a kernel alone")
    missing = re.search(r"(?:^(.+?):(\d+).*?)?undefined reference to `(.*)'", output, re.MULTILINE)
    if not missing:
        return HFusionError("the C++ compiler failed:\n" + "\n".join(output.splitlines()[:20]))
    location = (
        Location(missing[1], int(missing[2]), 1) if missing[1] and is_users(missing[1]) else None
    )
    return HFusionError(
        f"nothing defines {missing[3]}", location, "name each of the program's files"
    )


def locate(file: str, line: int) -> Location:
    """The first character of the line."""
    try:
        text = Path(file).read_text(errors="replace").split("\n")[line - 1]
    except (OSError, IndexError):
        text = ""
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
