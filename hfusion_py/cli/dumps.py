"""`--mlir-print-ir-before-all` and `-after-all`, for whatever passes a command runs."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from hfusion_py.cli.terminal import Terminal
from hfusion_py.dialect.asm import print_module


def print_as_asked(module: ModuleOp, options: Namespace) -> str:
    generic = getattr(options, "mlir_print_op_generic", False)
    debuginfo = getattr(options, "mlir_print_debuginfo", False)
    return print_module(module, generic=generic, debuginfo=debuginfo)


def dumping(options: Namespace, terminal: Terminal) -> AbstractContextManager[None]:
    from hfusion_py.pipeline.manager import instrumented

    def dump(when: str, one: ModulePass, module: ModuleOp) -> None:
        if getattr(options, f"mlir_print_ir_{when.lower()}_all"):
            title = f"IR Dump {when} {type(one).__name__} ({one.name})"
            terminal.note(f"// -----// {title} //----- //\n{print_as_asked(module, options)}")

    @contextmanager
    def around(one: ModulePass, module: ModuleOp) -> Iterator[None]:
        dump("Before", one, module)
        yield
        dump("After", one, module)

    return instrumented(around)
