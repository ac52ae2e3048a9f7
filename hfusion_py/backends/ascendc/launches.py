"""Prints the kernels' entry points: launched one by one, or as one custom operator."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import reduce

from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.interface import Slot
from hfusion_py.backends.ascendc.program import KernelCall, Kind, Port, Program
from hfusion_py.backends.ascendc.statements import PIPES
from hfusion_py.backends.ascendc.templates import Template
from hfusion_py.backends.ascendc.text import Lines, Names, fill, standard_includes
from hfusion_py.dialect import ascend

_TYPE_LIST = re.compile(r"<[\w, ]+>(?=\(pipe)")
"""The arguments of a kernel's template."""


def print_kernels(op: Definition) -> str:
    kernels = [kernel for family in op.families for kernel in family.kernels]
    out = Lines(["using namespace AscendC;", "using namespace hfusion;", ""] * bool(kernels))
    if configs := sorted({config for kernel in kernels for config in kernel.configs}):
        out.add(*configs, "")
    for table, name in op.tables.items():
        with out.block(f"const __gm__ uint{8 * table.bytes}_t {name}[{len(table.bits)}] =", "};"):
            rows = (table.bits[start : start + 6] for start in range(0, len(table.bits), 6))
            out.add(*(" ".join(f"0x{number:X}," for number in row) for row in rows))
        out.add("")
    for family in op.families:
        out.add(*family.print(op.name + family.kernels[0].launch.struct), "")
    headers = sorted({"reduce"}.union(*(kernel.headers for kernel in kernels)))
    includes = standard_includes("\n".join(out.lines))
    includes += [f'#include "hfusion_{name}.h"' for name in headers]
    fields = {"stem": op.stem, "namespace": op.namespace, "includes": includes}
    return str(Lines(fill("kernels.h.in", **fields, kernels=out.lines)))


def address_parameters(op: Definition) -> list[str]:
    """What a caller passes to launch directly. A list is an array of addresses."""
    return [f"uint8_t*{' const*' * x.is_list} {x.name}Addr" for x in (*op.inputs, *op.outputs)]


def _address(op: Definition, port: Port, workspace: str, item: str) -> str:
    """`item` is the format for a tensor of a list."""
    if port.slot:
        name = f"{port.slot.name}Addr"
        return name if port.index is None else item.format(name, port.index)
    if port.kind is Kind.CONSTANT:
        return f"(GM_ADDR){op.namespace}::{op.table_of[port]}"
    return f"{workspace} + tiling.{port.name}Offset"


def _most(launches: list[KernelCall], count: str) -> str:
    counts = (f"tiling.{launch.field}.grid.{count}" for launch in launches)
    return reduce("MostOf({}, {})".format, counts)


def _using(out: Lines) -> list[str]:
    return ["using hfusion::MostOf;"] * any("MostOf(" in line for line in out.lines)


def _each_phase(out: Lines, launches: list[KernelCall]) -> AbstractContextManager[None]:
    head = f"for (int64_t phase = 0; phase < {_most(launches, 'phases')}; ++phase)"
    return out.block(head) if _is_phased(launches) else nullcontext()


def _is_phased(launches: list[KernelCall]) -> bool:
    return any(launch.has_phases for launch in launches)


def _run(
    out: Lines,
    op: Definition,
    program: Program,
    number: int,
    data: Callable[[KernelCall], str],
    address: Callable[[Port], str],
) -> None:
    """Prints the body of one launch. `data` gives the C++ for a kernel's tiling data."""
    launches = program.rounds[number]
    may_be_done = _is_phased(launches) and len(launches) > 1
    for inner in program.device.launches[number].body.ops:
        if isinstance(inner, ascend.BarrierOp):
            out.add(f"AscendC::PipeBarrier<PIPE_{PIPES[inner.pipe.data]}>();")
        elif isinstance(inner, ascend.RunOp):
            launch = program.launches[inner.launch.data]
            tiling = data(launch)
            own = [f"scratch + {tiling}.grid.recordsOffset", tiling, "phase"]
            arguments = [
                "pipe",
                *map(address, launch.buffers.values()),
                *(own if launch.has_phases else [tiling]),
            ]
            with out.block(f"if (phase < {tiling}.grid.phases)") if may_be_done else nullcontext():
                out.add(f"{op.namespace}::{op.runs[launch]}({', '.join(arguments)});")
        else:
            out.add("pipe.Reset();")


def print_direct_launch(op: Definition) -> str:
    entries: dict[tuple[str, ...], str] = {}
    starts, out = Lines(), Lines()
    cases = [list(_starts(op, program, entries)) for program, *_ in op.keys]
    if len(cases) == 1:
        starts.add(*cases[0])
    else:
        with starts.block("switch (tilingKey)"):
            for key, body in enumerate(cases):
                starts.add(f"case {key}:", *(f"    {line}" for line in (*body, "break;")))
    for (parameters, *lines), name in entries.items():
        unit = "__vector__" if op.has_vector_cores else "__aicore__"
        with out.block(f"__global__ {unit} void {name}({parameters})", own_line=True):
            out.add("AscendC::TPipe pipe;", *lines)
        out.add("")
    fields = {"stem": op.stem, "name": op.name, "op_type": op.op_type}
    addresses = "".join(f", {parameter}" for parameter in address_parameters(op))
    code = {"entries": out.lines, "launches": starts.lines, "using": _using(starts)}
    lines = fill("launch.h.in", **fields, **code, addresses=addresses)
    return str(Lines(lines))


def _starts(op: Definition, program: Program, entries: dict[tuple[str, ...], str]) -> Iterator[str]:
    """The host's statements that launch a variant. `entries` gains the functions that they name."""
    for number, launches in enumerate(program.rounds):
        local, body, out = Names(), Lines(), Lines()
        ports = dict.fromkeys(port for launch in launches for port in launch.buffers.values())
        given = (port for port in ports if port.kind is not Kind.CONSTANT)
        passed = {port: f"{local.new(port.name_among(ports))}Addr" for port in given}
        inside = {port: passed.get(port) or _address(op, port, "", "") for port in ports}
        data = {launch: f"launch{n}" for n, launch in enumerate(launches)}
        _run(body, op, program, number, data.__getitem__, inside.__getitem__)
        parameters = [f"GM_ADDR {name}" for name in passed.values()]
        parameters += [f"{op.name}{launch.struct} {name}" for launch, name in data.items()]
        parameters += ["GM_ADDR scratch", "int64_t phase"] * _is_phased(launches)
        entry = entries.setdefault(
            (", ".join(parameters), *body.lines), f"{op.stem}_launch{len(entries)}"
        )
        cores = _most(launches, "cores")
        busy = (f"hfusion::CoresIn(tiling.{launch.field}.grid, phase)" for launch in launches)
        arguments = [
            entry,
            reduce("MostOf({}, {})".format, busy) if _is_phased(launches) else cores,
            "stream",
            *(_address(op, p, "workspace", "{}[{}]") for p in passed),
        ]
        arguments += [f"tiling.{launch.field}" for launch in launches]
        arguments += ["workspace", "phase"] * _is_phased(launches)
        with out.block(f"if ({cores} > 0)"), _each_phase(out, launches):
            out.add(f"HFUSION_LAUNCH({', '.join(arguments)});")
        yield from out.lines


def in_place(op: Definition) -> list[Slot]:
    """To CANN, each is an input and also an output of the same name."""
    return [slot for slot in op.inputs if slot.is_written]


def print_operator_entry(op: Definition) -> str:
    """Prints the custom operator's entry: one launch, with a barrier between the IR's launches."""
    out, programs = Lines(), [program for program, *_ in op.keys]
    if op.has_phases or any(program.of_kind(Kind.WORKSPACE) for program in programs):
        out.add("GM_ADDR scratch = AscendC::GetUserWorkspace(workspace);")
    lists = [slot for slot in (*op.inputs, *op.outputs) if slot.is_list]
    out.add(
        *(f"AscendC::ListTensorDesc {x.name}AddrList((__gm__ void*){x.name}Addr);" for x in lists)
    )
    bodies, shared = [_one_launch(op, program) for program in programs], Lines()
    if len(programs) == 1:
        out.add(*bodies[0])
    else:
        for key, body in enumerate(_factored(op, bodies, shared)):
            out.add(f"{'} else ' * bool(key)}if (TILING_KEY_IS({key})) {{")
            out.add(*(f"    {line}" for line in body))
        out.add("}")
    addresses = [f"{slot.name}Addr" for slot in (*op.inputs, *op.outputs)]
    addresses += [f"{slot.name}Again" for slot in in_place(op)]
    # Only the mixed task type lets vector cores wait for each other.
    waiting = [key for key, program in enumerate(programs) if program.has_phases]
    is_mixed = len(waiting) == len(programs)
    tasks = [f"KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{'MIX_AIV_1_0' if is_mixed else 'AIV_ONLY'});"]
    tasks += [
        f"KERNEL_TASK_TYPE({key}, KERNEL_TYPE_MIX_AIV_1_0);" for key in waiting if not is_mixed
    ]
    lines = fill(
        "entry.cpp.in",
        stem=op.stem,
        lists=['#include "kernel_operator_list_tensor_intf.h"'] * bool(lists),
        op_type=op.op_type,
        addresses="".join(f"GM_ADDR {address}, " for address in addresses),
        task_type=tasks * op.has_vector_cores,
        shared=shared.lines,
        body=_using(out) + out.lines,
    )
    return str(Lines(lines))


def _factored(op: Definition, bodies: list[list[str]], out: Lines) -> list[list[str]]:
    """Prints long bodies that differ only by their kernels' types as templates, to be called."""
    groups: dict[str, list[int]] = {}
    for key, body in enumerate(bodies):
        groups.setdefault(_TYPE_LIST.sub("", "\n".join(body)), []).append(key)
    calls = bodies[:]
    for number, keys in enumerate(x for x in groups.values() if len(x) > 1 < len(bodies[x[0]])):
        lists = ["".join(_TYPE_LIST.findall("".join(bodies[key]))) for key in keys]
        template = Template([tuple(re.findall(r"\w+", types)) for types in lists])
        lines = template.exactly(dict(enumerate(bodies[key] for key in keys)))
        if lines is None or not template.parameters:
            continue
        found = re.findall(r"\b(?:\w+Addr(?:List)?|scratch)\b", "".join(lines))
        kinds = {x: "AscendC::ListTensorDesc&" if x.endswith("List") else "GM_ADDR" for x in found}
        kinds = {"pipe": "AscendC::TPipe&", **kinds, "tiling": f"const {op.op_type}Data&"}
        name, listed = f"{op.stem}_steps{number}", ", ".join(f"{t} {x}" for x, t in kinds.items())
        out.add(*template.head)
        with out.block(f"__aicore__ inline void {name}({listed})", own_line=True):
            out.add(*_using(Lines(lines)), *lines)
        out.add("")
        for instance, key in enumerate(keys):
            calls[key] = [f"{name}{template.arguments(instance)}({', '.join(kinds)});"]
    return calls


def _one_launch(op: Definition, program: Program) -> list[str]:
    def address(port: Port) -> str:
        return _address(op, port, "scratch", "{}List.GetDataPtr<uint8_t>({})")

    out = Lines()
    for number, launches in enumerate(program.rounds):
        is_guarded = all(one.op.guard for one in launches) and not _is_phased(launches)
        has_work = f"if ({_most(launches, 'cores')} > 0)"
        with out.block(has_work) if is_guarded else _each_phase(out, launches):
            if _is_phased(launches) or number:
                with nullcontext() if number else out.block("if (phase > 0)"):
                    wait = "SyncAll" if op.has_vector_cores else "PipeBarrier<PIPE_ALL>"
                    out.add(f"AscendC::{wait}();", "pipe.Reset();")
            _run(out, op, program, number, lambda launch: f"tiling.{launch.field}", address)
    return out.lines
