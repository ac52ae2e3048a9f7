"""Prints several operators as one package that pip builds and installs."""

import keyword
import math
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.helpers import with_helpers
from hfusion_py.backends.ascendc.project import direct_build, printed, torch_sources
from hfusion_py.backends.ascendc.signature import REQUIRED
from hfusion_py.backends.ascendc.text import code_span
from hfusion_py.errors import HFusionError
from hfusion_py.operators.cases import test_files
from hfusion_py.operators.operator import Operator
from hfusion_py.output_files import write_folder

_TAKEN = "build", "direct", "dist", "op_host", "op_kernel", "test", "torch", "torch_npu", "setup"


def write_package(
    directory: str | PathLike[str], operators: Sequence[Operator], *, name: str
) -> None:
    ops = [operator.definition for operator in operators]
    _check(ops, name)
    files = {path: text for op in ops for path, text in torch_sources(op).items()}
    wrappers = "".join(f'#include "{op.stem}_torch.cpp"\n' for op in ops)
    files["direct/operators.cpp"] = (
        f"// One unit, since torch's headers take most of the time.\n{wrappers}"
    )
    files = with_helpers(files, ops[0].target.npu_arch)
    devices = [f"{op.stem}_device.asc" for op in ops]
    files["direct/CMakeLists.txt"] = direct_build(name, ops[0].target, devices, "operators.cpp")
    listed = [
        line
        for operator in operators
        for line in (
            f"- {code_span(operator.schema)}",
            *(f"  - {code_span(taken)}" for taken in operator.definition.takes()),
        )
    ]
    functions = [line for op in ops for line in _function(op)]
    words = {
        "name": name,
        "target": ops[0].target.name,
        "operators": listed,
        "functions": functions,
    }
    for path in "setup.py", "build.sh", "README.md", f"{name}/__init__.py":
        files[path] = printed(f"package_{path.rpartition('/')[2].strip('_')}.in", **words)
    files |= test_files(name, [(one.definition, one.sources) for one in operators])
    write_folder(Path(directory), files)


def _check(ops: list[Definition], name: str) -> None:
    if (
        not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", name)
        or keyword.iskeyword(name)
        or name in _TAKEN
    ):
        hint = f"use lower-case letters, digits and _, and none of {', '.join(_TAKEN)}"
        raise HFusionError(f"'{name}' cannot name a package", hint=hint)
    if not ops:
        raise HFusionError("a package needs at least one operator")
    for number, op in enumerate(ops):
        if op.target != ops[0].target:
            chips = f"{ops[0].target.name} and {op.target.name}"
            raise HFusionError(f"a package is for one chip, and these operators are for {chips}")
        for other in ops[:number]:
            if op.stem == other.stem or op.function == other.function:
                names = f"{other.signature.name} and {op.signature.name}"
                raise HFusionError(f"the operators {names} would have one name", hint="pass name=")


def _function(op: Definition) -> list[str]:
    """A plain function, so that `help` and `inspect` show the signature."""
    parameters: list[str] = []
    for slot in op.parameters:
        parameters += ["*"] * (slot.keyword_only and "*" not in parameters)
        default = "" if slot.default is REQUIRED else f"={_spelled(slot.default)}"
        parameters.append(slot.label + default)
    passed = ", ".join(f"{x.label}=" * x.keyword_only + x.label for x in op.parameters)
    call = f"_torch.ops.{op.stem}.{op.function}({passed})"
    head = ["", "", f"def {op.function}({', '.join(parameters)}):"]
    if not op.signature.passed:
        return [*head, f"    return {call}"]
    results = [slot.label for slot in op.results]
    assigned = f"{', '.join(results)} = " * bool(results)
    for place, text in op.signature.passed:
        name, bracket, index = text.partition("[")
        results.insert(place, op.by_name[name].label + bracket + index)
    return [*head, f"    {assigned}{call}", f"    return {', '.join(results)}"]


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({''.join(f'{_spelled(item)}, ' for item in value).rstrip()})"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "_math.inf").replace("nan", "_math.nan")
    return ascii(value)
