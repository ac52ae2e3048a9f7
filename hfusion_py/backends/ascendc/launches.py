"""Prints the entry points of the kernels: launched one by one, or as one custom operator."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import reduce

from hfusion_py.backends.ascendc.program import Kind, Launch, Port, Program
from hfusion_py.backends.ascendc.text import Lines


def _ports(launches: list[Launch]) -> list[Port]:
    return list(dict.fromkeys(port for launch in launches for port in launch.buffers))


def _passed(ports: list[Port], workspace: str) -> list[str]:
    return [
        f"{workspace} + tiling.{port.name}Offset"
        if port.kind is Kind.WORKSPACE
        else f"{port.name}Addr"
        for port in ports
    ]


def _declared(addresses: list[str]) -> list[str]:
    return [f"GM_ADDR {address}" for address in addresses]


def _most(launches: list[Launch], count: str) -> str:
    counts = (f"tiling.{launch.field}.grid.{count}" for launch in launches)
    return reduce("hfusion::MostOf({}, {})".format, counts)


def _each_phase(out: Lines, launches: list[Launch]) -> AbstractContextManager[None]:
    head = f"for (int64_t phase = 0; phase < {_most(launches, 'phases')}; ++phase)"
    return out.block(head) if _is_phased(launches) else nullcontext()


def _is_phased(launches: list[Launch]) -> bool:
    return any(launch.has_phases for launch in launches)


def _run(
    out: Lines, scope: str, launches: list[Launch], data: str, passed: Callable[[Launch], list[str]]
) -> None:
    """One round. `data` leads to the tiling data of each launch, and `scratch` is the workspace."""
    for launch in launches:
        tiling = data + launch.field
        own = [f"scratch + {tiling}.grid.recordsOffset", tiling, "phase"]
        arguments = ["pipe", *passed(launch), *(own if launch.has_phases else [tiling])]
        may_be_done = _is_phased(launches) and len(launches) > 1
        if launch is not launches[0]:
            # Reset does not wait for stores, and the next kernel's loads reuse their UB.
            out.add("AscendC::PipeBarrier<PIPE_ALL>();", "pipe.Reset();")
        with out.block(f"if (phase < {tiling}.grid.phases)") if may_be_done else nullcontext():
            out.add(f"{scope}::Run{launch.name}({', '.join(arguments)});")


def print_direct_launch(program: Program) -> str:
    out, stem, scope = Lines(), program.stem, program.namespace
    out.add("#pragma once", "", f'#include "../op_kernel/{stem}_kernel.h"', "")
    out.add("#ifndef HFUSION_LAUNCH")
    out.add("#define HFUSION_LAUNCH(kernel, cores, stream, ...) \\")
    out.add("    kernel<<<cores, 0, stream>>>(__VA_ARGS__)")
    out.add("#endif", "")
    for launches in program.rounds:
        addresses = [f"{port.name}Addr" for port in _ports(launches)]
        tilings = [f"{launch.name}Launch {launch.field}" for launch in launches]
        phase = ["GM_ADDR scratch", "int64_t phase"] * _is_phased(launches)
        parameters = ", ".join([*_declared(addresses), *tilings, *phase])
        unit = "__vector__" if program.has_vector_cores else "__aicore__"
        head = f"__global__ {unit} void {stem}_{launches[0].field}({parameters})"
        with out.block(head, own_line=True):
            out.add("AscendC::TPipe pipe;")
            _run(out, scope, launches, "", lambda one: [f"{port.name}Addr" for port in one.buffers])
        out.add("")
    pointers = [f"uint8_t* {port.name}Addr" for port in program.addresses]
    parameters = ", ".join(
        [f"const {program.op_type}Data& tiling", "void* stream", *pointers, "uint8_t* workspace"]
    )
    out.add("// Arrays are dense, and the workspace has tiling.workspaceBytes.")
    with out.block(f"inline void Launch{program.name}({parameters})", own_line=True):
        for launches in program.rounds:
            data = [f"tiling.{launch.field}" for launch in launches]
            cores = _most(launches, "cores")
            data += ["workspace", "phase"] * _is_phased(launches)
            addresses_passed = _passed(_ports(launches), "workspace")
            arguments = [f"{stem}_{launches[0].field}", cores, "stream", *addresses_passed, *data]
            with out.block(f"if ({cores} > 0)"), _each_phase(out, launches):
                out.add(f"HFUSION_LAUNCH({', '.join(arguments)});")
    return str(out)


def print_operator_entry(program: Program) -> str:
    """An operator is one launch, so its kernels follow each other with every core in step."""
    out, stem, scope = Lines(), program.stem, program.namespace
    inputs = [f"{p.name}Addr" for p in program.addresses if p.kind is not Kind.OUTPUT]
    outputs = [f"{p.name}Addr" for p in program.of_kind(Kind.OUTPUT)]
    outputs += [f"{p.name}Again" for p in program.of_kind(Kind.IN_PLACE)]
    parameters = ", ".join(_declared([*inputs, *outputs, "workspace", "tilingAddr"]))
    out.add(f'#include "{stem}_kernel.h"', "")
    with out.block(f'extern "C" __global__ __aicore__ void {stem}({parameters})', own_line=True):
        # Only the mixed task type lets vector cores wait for each other.
        task = "MIX_AIV_1_0" if program.has_phases else "AIV_ONLY"
        out.add(*[f"KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{task});"] * program.has_vector_cores)
        out.add(f"REGISTER_TILING_DEFAULT({program.op_type}Data);")
        out.add("GET_TILING_DATA(tiling, tilingAddr);", "AscendC::TPipe pipe;")
        if program.has_phases or program.of_kind(Kind.WORKSPACE):
            out.add("GM_ADDR scratch = AscendC::GetUserWorkspace(workspace);")
        for launches in program.rounds:
            is_first = launches is program.rounds[0]
            with _each_phase(out, launches):
                if _is_phased(launches) or not is_first:
                    with out.block("if (phase > 0)") if is_first else nullcontext():
                        wait = "SyncAll" if program.has_vector_cores else "PipeBarrier<PIPE_ALL>"
                        out.add(f"AscendC::{wait}();", "pipe.Reset();")
                _run(out, scope, launches, "tiling.", lambda one: _passed(one.buffers, "scratch"))
    return str(out)
