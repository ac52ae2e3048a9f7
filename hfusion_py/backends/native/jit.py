"""Turns LLVM IR into machine code in this process."""

import ctypes
import itertools
import os
import threading
import weakref
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from hfusion_py import cache as disk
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
    _linker()  # It registers the target.
    features = ",".join(f"+{name}" for name in sorted(cpu.features))
    # The name only tunes the code, since it implies features that a virtual machine may hide.
    return llvm.Target.from_triple(cpu.triple).create_target_machine(
        "x86-64" if cpu.is_x86 else "", features, opt=1, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def object_file(module: Module) -> bytes:
    """From the disk cache, if the same text has been compiled for the same CPU before."""
    text, cpu = str(module), module.cpu
    key = disk.key_of((cpu.triple, sorted(cpu.features)), text.encode())
    if (image := disk.load(key)) is None:
        # A context of its own, since a context never frees its constants.
        with _lock(), llvm.create_context() as context, llvm.parse_assembly(text, context) as ir:
            ir.verify()
            image = _machine(cpu).emit_object(ir)
        disk.store(key, image)
    return image


def _unload(library: Any, linker: Any) -> None:
    """Takes the linker only so that it outlives the library."""
    with _lock():
        library.close()


class MachineCode:
    """Functions of a module, loaded for as long as this object lives."""

    def __init__(self, source: Module | bytes, *names: str) -> None:
        """`source` may be an `object_file` already."""
        image = source if isinstance(source, bytes) else object_file(source)
        with _lock():
            linker = _linker()
            builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
            for name in names:
                builder.export_symbol(name)
            try:
                library = builder.link(linker, f"hfusion{next(_library_numbers)}")
            except RuntimeError as error:
                message = f"the native backend cannot load its code: {error}"
                raise HFusionError(message, hint="use the numpy backend") from None
        self.addresses: dict[str, int] = {name: library[name] for name in names}
        self.address = self.addresses[names[0]]
        weakref.finalize(self, _unload, library, linker).atexit = False


def address_of(pointer: Any) -> int:
    """Of a C function, or of the contents of a `bytes`."""
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0
