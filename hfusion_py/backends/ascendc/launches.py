"""Prints the entry points of the kernels: launched one by one, or as one custom operator."""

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


def print_direct_launch(program: Program) -> str:
    out, stem, scope = Lines(), program.stem, program.namespace
    out.add("#pragma once", "", f'#include "../op_kernel/{stem}_kernel.h"', "")
    out.add("#ifndef HFUSION_LAUNCH")
    out.add("#define HFUSION_LAUNCH(kernel, cores, stream, ...) \\")
    out.add("    kernel<<<cores, 0, stream>>>(__VA_ARGS__)")
    out.add("#endif", "")
    for launches in program.rounds:
        addresses = {port: f"{port.name}Addr" for port in _ports(launches)}
        tilings = [f"{launch.name}Launch {launch.field}" for launch in launches]
        parameters = ", ".join([*_declared(list(addresses.values())), *tilings])
        head = f"__global__ __vector__ void {stem}_{launches[0].field}({parameters})"
        with out.block(head, own_line=True):
            out.add("AscendC::TPipe pipe;")
            for launch in launches:
                arguments = ["pipe", *(addresses[port] for port in launch.buffers), launch.field]
                out.add(*["pipe.Reset();"] * (launch is not launches[0]))
                out.add(f"{scope}::Run{launch.name}({', '.join(arguments)});")
        out.add("")
    pointers = [f"uint8_t* {port.name}Addr" for port in program.addresses]
    parameters = ", ".join(
        [f"const {program.op_type}Data& tiling", "void* stream", *pointers, "uint8_t* workspace"]
    )
    out.add("// Arrays are dense, and the workspace has tiling.workspaceBytes.")
    with out.block(f"inline void Launch{program.name}({parameters})", own_line=True):
        for launches in program.rounds:
            data = [f"tiling.{launch.field}" for launch in launches]
            cores = reduce("hfusion::MostOf({}, {})".format, (f"{one}.grid.cores" for one in data))
            addresses_passed = _passed(_ports(launches), "workspace")
            arguments = [f"{stem}_{launches[0].field}", cores, "stream", *addresses_passed, *data]
            with out.block(f"if ({cores} > 0)"):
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
        task = "MIX_AIV_1_0" if len(program.rounds) > 1 else "AIV_ONLY"
        out.add(f"KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{task});")
        out.add(f"REGISTER_TILING_DEFAULT({program.op_type}Data);")
        out.add("GET_TILING_DATA(tiling, tilingAddr);", "AscendC::TPipe pipe;")
        if program.of_kind(Kind.WORKSPACE):
            out.add("GM_ADDR scratch = AscendC::GetUserWorkspace(workspace);")
        for launches in program.rounds:
            out.add(*["AscendC::SyncAll();"] * (launches is not program.rounds[0]))
            for launch in launches:
                out.add(*["pipe.Reset();"] * (launch is not program.launches[0]))
                arguments = ["pipe", *_passed(launch.buffers, "scratch"), f"tiling.{launch.field}"]
                out.add(f"{scope}::Run{launch.name}({', '.join(arguments)});")
    return str(out)
