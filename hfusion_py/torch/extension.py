"""Prints regions as one torch_npu extension, from the project that `emit` gives for each."""

import keyword
import re
from collections.abc import Mapping
from importlib.resources import files as resources
from string import Template
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr

from hfusion_py import api
from hfusion_py.dialect.asm import adopt, print_module
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError

_OPERATOR = re.compile(r'TORCH_LIBRARY\((\w+), m\)\s*\{\s*m\.def\("([^"]*)"\)')


def rename(module: ModuleOp, name: str) -> ModuleOp:
    (function,) = module.ops
    assert isinstance(function, FuncOp)
    function.sym_name = StringAttr(name)
    return module


def print_extension(
    regions: Mapping[str, ModuleOp], name: str, dynamic: bool, **options: Any
) -> dict[str, str]:
    """`regions` are by their keys. It gives the text of each file, by its relative path."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or keyword.iskeyword(name):
        hint = "use lower-case letters, digits and _"
        raise HFusionError(f"'{name}' cannot name an extension", hint=hint)
    if not regions:
        raise HFusionError("there is no region to write", hint="the report says what was left")
    files, sources, rows = dict[str, str](), [], []
    for number, (key, region) in enumerate(regions.items()):
        folder, module = f"region{number}", rename(adopt(region), f"{name}_region{number}")
        project = api.emit_ascendc(module, **options)
        (source,) = (path for path in project if path.endswith("_torch.cpp"))
        ((stem, schema),) = _OPERATOR.findall(project[source])
        project["region.mlir"] = print_module(module, debuginfo=True)
        files |= {f"{folder}/{path}": text for path, text in project.items()}
        sources.append(f"{folder}/direct/{stem}")
        rows.append(f'    "{key}": ("{folder}", "{stem}", "{schema}"),')
    files["CMakeLists.txt"] = re.sub(
        rf" {name}(_torch\.cpp|_device\.asc)",
        lambda found: "".join(f"\n    {source}{found[1]}" for source in sources),
        project["direct/CMakeLists.txt"].replace(stem, name),
    )
    words = {"name": name, "rows": "\n".join(rows), "dynamic": dynamic, "count": len(rows)}
    for path, template in ((f"{name}.py", "swap.py.in"), ("README.md", "README.md.in")):
        text = (resources(__package__) / "templates" / template).read_text(encoding="utf-8")
        files[path] = Template(text).substitute(words)
    return files
