"""Prepares a caller's module for the pipeline: a private copy, cut down to the entry function."""

from os import PathLike

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from hfusion_py.dialect.asm import adopt, parse_module
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError
from hfusion_py.passes.modules import FAST_MATH, find_entry, keep_only
from hfusion_py.pipeline.manager import desugar


def own_copy(source: ModuleOp | str) -> ModuleOp:
    if isinstance(source, ModuleOp):
        return adopt(source)
    if isinstance(source, PathLike) or (
        isinstance(source, str) and source.endswith(".mlir") and "\n" not in source
    ):
        raise HFusionError(f"'{source}' is a file's name, not MLIR text", hint="use load(path)")
    return parse_module(source)


def narrow_to(module: ModuleOp, entry: str | None, fast_math: bool) -> FuncOp:
    if fast_math:
        module.attributes[FAST_MATH] = UnitAttr()
    function = find_entry(module, entry)
    keep_only(module, function)
    desugar(module)
    return function
