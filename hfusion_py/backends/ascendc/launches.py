"""Prints the entry points of the kernels: launched one by one, or as one custom operator."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import reduce

from hfusion_py.backends.ascendc.program import KernelCall, Kind, Port, Program
from hfusion_py.backends.ascendc.statements import PIPES
from hfusion_py.backends.ascendc.text import Lines, fill
from hfusion_py.dialect import ascend


def _ports(launches: list[KernelCall]) -> list[Port]:
    return list(dict.fromkeys(port for launch in launches for port in launch.buffers))


def _passed(ports: list[Port], workspace: str) -> list[str]:
    return [
        f"{workspace} + tiling.{port.name}Offset"
        if port.kind is Kind.WORKSPACE
        else f"{port.name}Addr"
        for port in ports
    ]


def _most(launches: list[KernelCall], count: str) -> str:
    counts = (f"tiling.{launch.field}.grid.{count}" for launch in launches)
    return reduce("hfusion::MostOf({}, {})".format, counts)


def _each_phase(out: Lines, launches: list[KernelCall]) -> AbstractContextManager[None]:
    head = f"for (int64_t phase = 0; phase < {_most(launches, 'phases')}; ++phase)"
    return out.block(head) if _is_phased(launches) else nullcontext()


def _is_phased(launches: list[KernelCall]) -> bool:
    return any(launch.has_phases for launch in launches)


def _run(
    out: Lines,
    program: Program,
    op: ascend.LaunchOp,
    data: str,
    passed: Callable[[KernelCall], list[str]],
) -> None:
    """Prints the body of one launch. `data` is the C++ prefix of each kernel's tiling data."""
    launches = program.rounds[program.device.launches.index(op)]
    may_be_done = _is_phased(launches) and len(launches) > 1
    for inner in op.body.ops:
        if isinstance(inner, ascend.BarrierOp):
            out.add(f"AscendC::PipeBarrier<PIPE_{PIPES[inner.pipe.data]}>();")
        elif isinstance(inner, ascend.RunOp):
            launch = program.launches[inner.launch.data]
            tiling = data + launch.field
            own = [f"scratch + {tiling}.grid.recordsOffset", tiling, "phase"]
            arguments = ["pipe", *passed(launch), *(own if launch.has_phases else [tiling])]
            with out.block(f"if (phase < {tiling}.grid.phases)") if may_be_done else nullcontext():
                out.add(f"{program.namespace}::Run{launch.name}({', '.join(arguments)});")
        else:
            out.add("pipe.Reset();")


def print_direct_launch(program: Program) -> str:
    entries, starts = Lines(), Lines()
    for op, launches in zip(program.device.launches, program.rounds, strict=True):
        name, ports = f"{program.stem}_{launches[0].field}", _ports(launches)
        parameters = [f"GM_ADDR {port.name}Addr" for port in ports]
        parameters += [f"{launch.name}Launch {launch.field}" for launch in launches]
        parameters += ["GM_ADDR scratch", "int64_t phase"] * _is_phased(launches)
        unit = "__vector__" if program.has_vector_cores else "__aicore__"
        with entries.block(
            f"__global__ {unit} void {name}({', '.join(parameters)})", own_line=True
        ):
            entries.add("AscendC::TPipe pipe;")
            _run(entries, program, op, "", lambda one: [f"{x.name}Addr" for x in one.buffers])
        entries.add("")
        cores = _most(launches, "cores")
        arguments = [name, cores, "stream", *_passed(ports, "workspace")]
        arguments += [f"tiling.{launch.field}" for launch in launches]
        arguments += ["workspace", "phase"] * _is_phased(launches)
        with starts.block(f"if ({cores} > 0)"), _each_phase(starts, launches):
            starts.add(f"HFUSION_LAUNCH({', '.join(arguments)});")
    lines = fill(
        "launch.h.in",
        stem=program.stem,
        name=program.name,
        op_type=program.op_type,
        entries=entries.lines,
        addresses="".join(f", uint8_t* {port.name}Addr" for port in program.addresses),
        launches=starts.lines,
    )
    return str(Lines(lines))


def print_operator_entry(program: Program) -> str:
    """Prints the custom operator's entry: one launch, with a barrier between the IR's launches."""
    out = Lines()
    if program.has_phases or program.of_kind(Kind.WORKSPACE):
        out.add("GM_ADDR scratch = AscendC::GetUserWorkspace(workspace);")
    for op, launches in zip(program.device.launches, program.rounds, strict=True):
        is_first = launches is program.rounds[0]
        with _each_phase(out, launches):
            if _is_phased(launches) or not is_first:
                with out.block("if (phase > 0)") if is_first else nullcontext():
                    wait = "SyncAll" if program.has_vector_cores else "PipeBarrier<PIPE_ALL>"
                    out.add(f"AscendC::{wait}();", "pipe.Reset();")
            _run(out, program, op, "tiling.", lambda one: _passed(one.buffers, "scratch"))
    addresses = [f"{p.name}Addr" for p in program.addresses if p.kind is not Kind.OUTPUT]
    addresses += [f"{p.name}Addr" for p in program.of_kind(Kind.OUTPUT)]
    addresses += [f"{p.name}Again" for p in program.of_kind(Kind.IN_PLACE)]
    # Only the mixed task type lets vector cores wait for each other.
    task = "MIX_AIV_1_0" if program.has_phases else "AIV_ONLY"
    lines = fill(
        "entry.cpp.in",
        stem=program.stem,
        op_type=program.op_type,
        addresses="".join(f"GM_ADDR {address}, " for address in addresses),
        task_type=[f"KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{task});"] * program.has_vector_cores,
        body=out.lines,
    )
    return str(Lines(lines))
