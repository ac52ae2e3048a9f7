"""The portable code, for the CPU of most Ascend servers."""

from random import Random

import pytest
from support.random_programs import RandomProgram

import hfusion_py as hf
from hfusion_py.numerics.elements import ELEMENTS
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets.cpu import cpu_named

ARM = cpu_named("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
EM_AARCH64 = 183


def assert_compiles(module):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(ARM.triple).create_target_machine(features="+neon", opt=1)
    ir = llvm.parse_assembly(str(module))
    ir.verify()
    assert int.from_bytes(machine.emit_object(ir)[18:20], "little") == EM_AARCH64


def test_the_pool_compiles():
    from hfusion_py.backends.native.pool import write_pool

    assert_compiles(write_pool(ARM))


@pytest.mark.parametrize("element", ["f16", "f32", "f64", "i32"])
def test_every_function_compiles(element):
    from hfusion_py.backends.native import casts, maps
    from hfusion_py.backends.native.ir import POINTER, Function, Module

    module, held = Module(ARM), casts.held_as(ELEMENTS[element], 8)
    for name, row in FUNCTIONS.items():
        if name != "select" and row.accepts(ELEMENTS[element]):
            code = Function(module, f"test_{name}", [POINTER, *[held] * row.arity])
            out, *operands = code.arguments
            out.store(maps.apply(name, ELEMENTS[element], *operands))
    assert_compiles(module)


def test_random_programs_compile(monkeypatch):
    from hfusion_py.backends.native import launch

    write, portable = launch.write_kernel, []

    def write_both(stages, variant, cpu):
        portable.append(write(stages, variant, ARM))
        return write(stages, variant, cpu)

    monkeypatch.setattr(launch, "write_kernel", write_both)
    for seed in range(25):
        program = RandomProgram(Random(seed))
        program.outcome(hf.compile(program.text, backend="native"))
    assert len(portable) >= 25
    for module in portable:
        assert_compiles(module)
