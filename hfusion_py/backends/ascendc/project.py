"""The whole project that `emit` writes."""

import re

from hfusion_py.backends.ascendc import custom_op, torch_op
from hfusion_py.backends.ascendc.launches import print_operator_entry
from hfusion_py.backends.ascendc.program import Kind, Program
from hfusion_py.backends.ascendc.sources import headed, shared_sources
from hfusion_py.backends.ascendc.text import harmless, place, support_file


def print_project(program: Program) -> dict[str, str]:
    stem, target = program.stem, program.target
    files = shared_sources(program)
    for path, what, printer in (
        (f"op_kernel/{stem}.cpp", "The operator's entry", print_operator_entry),
        (f"op_host/{stem}.cpp", "The operator's definition", custom_op.print_operator),
        (f"direct/{stem}_torch.cpp", "The torch_npu operator", torch_op.print_torch_op),
        (f"direct/{stem}_device.h", "The device's interface", torch_op.print_device_header),
        (f"direct/{stem}_device.asc", "The device's side", torch_op.print_device_source),
    ):
        files[path] = headed(program, what, printer(program))
    files["direct/hfusion_torch.h"] = support_file("hfusion_torch.h")
    files[f"{stem}.json"] = custom_op.print_description(program)
    words = {
        "stem": stem,
        "name": program.name,
        "op_type": program.op_type,
        "function": harmless(program.function.sym_name.data),
        "target": target.name,
        "npu_arch": target.npu_arch,
        "soc": target.soc,
        "schema": torch_op.schema(program),
        "arguments": ", ".join(port.name for port in program.arguments),
        "notes": "\n".join(f"- {note}." for note in _notes(program)),
    }
    for path in "CMakeLists.txt", "direct/CMakeLists.txt", "README.md":
        template = support_file(f"{path.replace('/', '_')}.in")
        files[path] = re.sub(r"%(\w+)%", lambda found: words[found[1]], template)
    return files


def _notes(program: Program) -> list[str]:
    count = len(program.launches)
    notes = [f"The program is {count} kernel{'s' * (count != 1)}"]
    if count > len(program.rounds):
        notes[0] += ". Those that need nothing from each other share a launch"
    if len(program.rounds) > 1:
        notes[0] += (
            f". The direct launch is {len(program.rounds)} in turn. The custom operator is one"
            " launch, in which the cores wait for each other with `SyncAll`"
        )
    for port in program.of_kind(Kind.CONSTANT):
        notes.append(
            f"The custom operator takes the constant `{port.name}` as an input. "
            f"Its bits are `{port.name}Bits` in `op_host/{program.stem}_plan.h`"
        )
    for port in program.arguments:
        if port.strides:
            notes.append(
                f"The kernels address `{port.name}` with the strides `[{', '.join(port.strides)}]`,"
                " in elements. The torch operator checks that; the custom operator cannot"
            )
    for port in program.scalar_results:
        notes.append(f"The host computes the scalar `{port.name}`, so only torch returns it")
    for launch in program.launches:
        for kernel in launch.forms:
            notes += [
                f"{place(at, '`')}{what} is a scalar loop, and slow"
                for at, what in kernel.scalar_loops()
            ]
            notes += [f"{place(at, '`')}{what}" for at, what in kernel.caveats()]
    return list(dict.fromkeys(notes))
