"""Turns LLVM IR into machine code in this process."""

import itertools
import os
import threading
import weakref
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from hfusion_py.backends.native.ir import Module
from hfusion_py.errors import HFusionError
from hfusion_py.targets.cpu import Cpu

_library_numbers = itertools.count()


@cache
def _lock() -> threading.RLock:
    """Held around all use of LLVM, and across `fork`, so that a child finds it consistent."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


@cache
def _machine(cpu: Cpu) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ",".join(f"+{name}" for name in sorted(cpu.features))
    # The name only tunes the code, since it implies features that a virtual machine may hide.
    return llvm.Target.from_triple(cpu.triple).create_target_machine(
        "x86-64" if cpu.is_x86 else "", features, opt=1, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _unload(library: Any, linker: Any) -> None:
    """Takes the linker only so that it outlives the library."""
    with _lock():
        library.close()


class MachineCode:
    """Functions of a module, loaded for as long as this object lives."""

    def __init__(self, module: Module, *names: str) -> None:
        with _lock():
            # A context of its own, since a context never frees its constants.
            with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as ir:
                ir.verify()
                image = _machine(module.cpu).emit_object(ir)
            builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
            for name in names:
                builder.export_symbol(name)
            try:
                library = builder.link(_linker(), f"hfusion{next(_library_numbers)}")
            except RuntimeError as error:
                message = f"the native backend cannot load its code: {error}"
                raise HFusionError(message, hint="use the numpy backend") from None
        self.addresses: dict[str, int] = {name: library[name] for name in names}
        self.address = self.addresses[names[0]]
        weakref.finalize(self, _unload, library, _linker()).atexit = False
