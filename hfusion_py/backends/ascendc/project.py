"""The whole project that `emit` writes."""

from hfusion_py.backends.ascendc import torch_op
from hfusion_py.backends.ascendc.custom_op import print_operator
from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.helpers import with_helpers
from hfusion_py.backends.ascendc.launches import print_operator_entry
from hfusion_py.backends.ascendc.op_def import print_description
from hfusion_py.backends.ascendc.sources import headed, shared_sources
from hfusion_py.backends.ascendc.text import code_span, fill, harmless, place
from hfusion_py.targets import AscendTarget


def torch_sources(op: Definition) -> dict[str, str]:
    stem = op.stem
    return shared_sources(op) | {
        path: headed(op, what, printer(op))
        for path, what, printer in (
            (f"direct/{stem}_torch.cpp", "The torch_npu operator", torch_op.print_torch_op),
            (f"direct/{stem}_device.h", "The device's interface", torch_op.print_device_header),
            (f"direct/{stem}_device.asc", "The device's side", torch_op.print_device_source),
        )
    }


def print_project(op: Definition) -> dict[str, str]:
    stem, target, files = op.stem, op.target, torch_sources(op)
    files[f"op_kernel/{stem}.cpp"] = headed(op, "The operator's entry", print_operator_entry(op))
    files[f"op_host/{stem}.cpp"] = headed(op, "The operator's definition", print_operator(op))
    files = with_helpers(files, target.npu_arch)
    files[f"{stem}.json"] = print_description(op)
    words = {
        "stem": stem,
        "name": op.name,
        "op_type": op.op_type,
        "source": harmless(op.signature.name),
        "function": op.function,
        "target": target.name,
        "soc": target.soc,
        "schema": code_span(torch_op.schema(op)),
        "arguments": ", ".join(f"{x.label}=" * x.keyword_only + x.label for x in op.parameters),
        "takes": [f"- {code_span(line)}" for line in op.takes()],
        "notes": [f"- {note}." for note in _notes(op)],
    }
    direct = direct_build(stem, target, [f"{stem}_device.asc"], f"{stem}_torch.cpp")
    files |= {path: printed(f"{path}.in", **words) for path in ("CMakeLists.txt", "README.md")}
    return files | {"direct/CMakeLists.txt": direct}


def direct_build(library: str, target: AscendTarget, devices: list[str], wrapper: str) -> str:
    sources = {"devices": "\n    ".join(devices), "wrapper": wrapper}
    return printed("direct_CMakeLists.txt.in", stem=library, npu_arch=target.npu_arch, **sources)


def printed(template: str, /, **fields: object) -> str:
    return "".join(f"{line}\n" for line in fill(template, **fields))


def _counted(count: int, what: str) -> str:
    return f"{count} {what}{'s' * (count != 1)}"


def _notes(op: Definition) -> list[str]:
    variants, kernels = _counted(len(op.programs), "variant"), _counted(len(op.families), "kernel")
    notes = [f"The operator is {variants}, in {kernels}"]
    if any(len(program.launches) > len(program.rounds) for program in op.programs):
        notes.append("Kernels that need nothing from each other share a launch")
    if (most := max(len(program.rounds) for program in op.programs)) > 1:
        notes.append(
            f"The direct launch is up to {most} in turn. The custom operator is one launch, in"
            " which the cores wait for each other with `SyncAll`"
        )
    for port in (port for program in op.programs for port in program.tensors if port.strides):
        strides = ", ".join(port.strides).replace(port.info, port.label)
        notes.append(
            f"The kernels address `{port.label}` with the strides `[{strides}]`, in elements."
            " The torch operator checks that; the custom operator cannot"
        )
    for slot in op.parameters:
        if slot.is_optional and not slot.is_tensor:
            empty = "string" if slot.kind == "str" else "list"
            notes.append(f"The custom operator takes `{slot.label}` as a {empty}, empty for None")
    for slot in op.results:
        if not slot.is_tensor:
            notes.append(f"The host computes the scalar `{slot.label}`, so only torch returns it")
    for kernel in (form for one in op.programs for x in one.launches for form in x.forms):
        notes += [
            f"{place(at, '`')}{what} is a scalar loop, and slow"
            for at, what in kernel.scalar_loops()
        ]
        notes += [f"{place(at, '`')}{what}" for at, what in kernel.caveats()]
    return list(dict.fromkeys(notes))
