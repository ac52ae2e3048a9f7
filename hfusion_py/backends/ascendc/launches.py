"""Prints the entry points of the kernels: launched one by one, or as one custom operator."""

from hfusion_py.backends.ascendc.kernel import addresses_of
from hfusion_py.backends.ascendc.program import Kind, Launch, Program
from hfusion_py.backends.ascendc.text import Lines


def _passed(launch: Launch, workspace: str) -> list[str]:
    return [
        f"{workspace} + tiling.{port.name}Offset"
        if port.kind is Kind.WORKSPACE
        else f"{port.name}Addr"
        for port in launch.buffers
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
    for launch in program.launches:
        addresses = addresses_of(launch)
        parameters = ", ".join([*_declared(addresses), f"{launch.name}Launch tiling"])
        with out.block(
            f"__global__ __vector__ void {stem}_{launch.field}({parameters})", own_line=True
        ):
            out.add("AscendC::TPipe pipe;")
            out.add(f"{scope}::Run{launch.name}({', '.join(['pipe', *addresses, 'tiling'])});")
        out.add("")
    pointers = [f"uint8_t* {port.name}Addr" for port in program.addresses]
    parameters = ", ".join(
        [f"const {program.op_type}Data& tiling", "void* stream", *pointers, "uint8_t* workspace"]
    )
    out.add("// Arrays are dense, and the workspace has tiling.workspaceBytes.")
    with out.block(f"inline void Launch{program.name}({parameters})", own_line=True):
        for launch in program.launches:
            data = f"tiling.{launch.field}"
            arguments = [
                f"{stem}_{launch.field}",
                f"{data}.grid.cores",
                "stream",
                *_passed(launch, "workspace"),
                data,
            ]
            with out.block(f"if ({data}.grid.cores > 0)"):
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
        task = "MIX_AIV_1_0" if len(program.launches) > 1 else "AIV_ONLY"
        out.add(f"KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{task});")
        out.add(f"REGISTER_TILING_DEFAULT({program.op_type}Data);")
        out.add("GET_TILING_DATA(tiling, tilingAddr);", "AscendC::TPipe pipe;")
        if program.of_kind(Kind.WORKSPACE):
            out.add("GM_ADDR scratch = AscendC::GetUserWorkspace(workspace);")
        for number, launch in enumerate(program.launches):
            if number:
                out.add("AscendC::SyncAll();", "pipe.Reset();")
            arguments = ["pipe", *_passed(launch, "scratch"), f"tiling.{launch.field}"]
            out.add(f"{scope}::Run{launch.name}({', '.join(arguments)});")
    return str(out)
