"""Our reader, printer and passes, in the shapes that xDSL's tools expect."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from hfusion_py.dialect.asm import adopt, adopt_in_place, parse_module, print_module
from hfusion_py.dialect.asm.source import decode_source
from hfusion_py.errors import HFusionError
from hfusion_py.pipeline.manager import apply_passes
from hfusion_py.pipeline.table import PASSES, PIPELINES


@contextmanager
def _as_diagnostics() -> Iterator[None]:
    try:
        yield
    except HFusionError as error:
        raise DiagnosticException(str(error)) from None


@dataclass(frozen=True)
class Reader(Frontend):
    """Reads the vendor's syntax, much of which xDSL's own linalg, arith and tensor lack."""

    name = "hfusion"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        with _as_diagnostics():
            text = decode_source(input.read(), input_name)
            return parse_module(text, input_name, allow_unregistered=ctx.allow_unregistered)


@dataclass(frozen=True)
class Writer(Target):
    """Prints what the vendor's tools read."""

    name = "hfusion"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        with _as_diagnostics():
            output.write(print_module(adopt(module)))


def adapted_pass(name: str) -> type[ModulePass]:
    """Our pass, made to take ops of xDSL's own classes too."""
    base = PASSES.get(name, ModulePass)

    def apply(self: ModulePass, ctx: Context, op: ModuleOp) -> None:
        with _as_diagnostics():
            adopt_in_place(op)
            ours = [PASSES[name](**vars(self))] if name in PASSES else PIPELINES[name].passes
            apply_passes(op, ours)

    return type(base.__name__, (base,), {"name": name, "apply": apply, "__doc__": base.__doc__})
