"""Prints the kernels of a program, each as a class, and a function that runs each launch."""

from collections.abc import Iterator
from itertools import takewhile

from xdsl.ir import Operation

from hfusion_py.backends.ascendc.calls import config_name
from hfusion_py.backends.ascendc.frame import Frame, c_type
from hfusion_py.backends.ascendc.program import KernelCall, Program
from hfusion_py.backends.ascendc.statements import Statements, sum_records
from hfusion_py.backends.ascendc.text import Lines, fill, place
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.vec.body import buffer_element


def print_kernels(program: Program) -> str:
    ops = [op for launch in program.launches for kernel in launch.forms for op in kernel.walk()]
    headers = sorted({"reduce", *map(_header_of, ops)})
    calls = (op.instruction for op in ops if isinstance(op, ascend.CallOp))
    configs = []
    for config in sorted({call.config for call in calls if call.config}):
        family, algorithm = config.split("::")
        configs.append(
            f"constexpr {family}Config {config_name(config)} = {{{family}Algo::{algorithm}}};"
        )
    kernels = []
    for launch in program.launches:
        names = [f"Kernel{launch.name}", f"Kernel{launch.name}Streamed"]
        for kernel, name in zip(launch.forms, names, strict=False):
            kernels += [*_class(Frame(kernel, launch.names), launch, name), ""]
        kernels += [*_runner(launch, names), ""]
    lines = fill(
        "kernels.h.in",
        includes=[f'#include "hfusion_{name}.h"' for name in headers],
        stem=program.stem,
        namespace=program.namespace,
        configs=configs + [""] * bool(configs),
        kernels=kernels,
    )
    return str(Lines(lines))


def _header_of(op: Operation) -> str:
    match op:
        case ascend.CallOp():
            return op.instruction.header
        case ascend.PartsOp() | ascend.SumsOp():
            return "parts"
        case ascend.TableOp():
            return "table"
        case ascend.TilingOp() if op.most_parts:
            return "parts"
        case ascend.TransferOp() if op.indexed:
            return "index"
    return "index" if isinstance(op, vec.IndexOp | ascend.ReadOp) else "reduce"


def _addresses(launch: KernelCall) -> list[str]:
    arrays = [f"{launch.names[array.index]}Addr" for array in launch.forms[0].arrays]
    return arrays + ["records"] * launch.has_phases


def _class(frame: Frame, launch: KernelCall, name: str) -> list[str]:
    kernel, statements = frame.kernel, Statements(frame)
    ops = list(kernel.body.ops)
    setup = list(takewhile(lambda op: not isinstance(op, ascend.TilesOp), ops))
    init, process = statements.body(setup), statements.body(ops[len(setup) :])
    functions = Lines()
    for head, body in statements.functions.items():
        with functions.block(f"__aicore__ inline void {head}", own_line=True):
            functions.add(*body)
        functions.add("")
    arrays = [(frame.names[array], c_type(buffer_element(array))) for array in kernel.arrays]
    axes = list(filter(frame.moves_along, range(len(frame.sizes))))
    extents = ["columns"] if frame.is_flat else ["rows", "columns", "pitch", "count"]
    return fill(
        "kernel_class.in",
        space=" x ".join(
            f"{size if isinstance(size := frame.sizes[axis], int) else '?'}"
            + " (reduced)" * (axis in kernel.reduced)
            for axis in axes
        ),
        used=sum(size for _, size in kernel.ub_map()),
        usable=ascend.chip_of(kernel).fast_memory,
        notes=[*{f"// Note: {place(at)}{note}.": None for at, note in kernel.caveats()}],
        name=name,
        launch=launch.name,
        depth=kernel.tiling.depth.data,
        elements=kernel.tiling.elements.data,
        alignment=kernel.tiling.alignment.data,
        addresses="".join(f", GM_ADDR {address}" for address in _addresses(launch)),
        bindings=[
            f"{array}Gm.SetGlobalBuffer(reinterpret_cast<__gm__ {type}*>({array}Addr));"
            for array, type in arrays
        ],
        init=init,
        phase="int64_t phase" * launch.has_phases,
        process=process,
        functions=functions.lines,
        arrays=[f"GlobalTensor<{type}> {array}Gm;" for array, type in arrays],
        members=statements.members,
        starts=", ".join(f"{frame.starts[axis]} = 0" for axis in axes),
        extents=", ".join(f"{extent} = 1" for extent in extents),
        first_step=["bool isFirstStep = true;"] * any(kernel.find(ascend.StepsOp)),
    )


def _runner(launch: KernelCall, classes: list[str]) -> list[str]:
    out, addresses = Lines(), _addresses(launch)

    def run(number: int) -> None:
        if sums := list(_add_sums(launch, launch.forms[number])):
            with out.block("if (phase == 1)"):
                out.add(*sums, "return;")
        out.add(
            f"{classes[number]} op(tiling);",
            f"op.Init({', '.join(['pipe', *addresses])});",
            f"op.Process({'phase' * launch.has_phases});",
        )

    if len(launch.forms) > 1:
        with out.block("if (tiling.isResident)"):
            run(0)
            out.add("return;")
    run(len(launch.forms) - 1)
    return fill(
        "kernel_runner.in",
        launch=launch.name,
        addresses="".join(f", GM_ADDR {address}" for address in addresses),
        phase=", int64_t phase" * launch.has_phases,
        body=out.lines,
    )


def _add_sums(launch: KernelCall, kernel: ascend.KernelOp) -> Iterator[str]:
    for op in kernel.find(ascend.SumsOp):
        result = f"{launch.names[kernel.body.block.args.index(op.array)]}Addr"
        result += f" + {op.start.data} * sizeof(float)" * bool(op.start.data)
        rest = f"{result}, {kernel.sizes[-1]}, tiling.grid.cores"
        yield f"AddColumnSums(pipe, {sum_records(op)}, {rest});"
