"""Prints the kernels of a program, each as a class."""

from contextlib import nullcontext
from math import prod

from xdsl.ir import SSAValue

from hfusion_py.analysis.stages import is_product, varying_axes
from hfusion_py.backends.ascendc.facts import kernel_facts
from hfusion_py.backends.ascendc.fields import Fields, Tensors, config_name
from hfusion_py.backends.ascendc.frame import Frame
from hfusion_py.backends.ascendc.indexed import IndexPrinter
from hfusion_py.backends.ascendc.program import Kind, Launch, Program
from hfusion_py.backends.ascendc.stage import StagePrinter
from hfusion_py.backends.ascendc.statements import Statements
from hfusion_py.backends.ascendc.text import Lines, place
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.vec import Role
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.lowering.ascend.addresses import Turns, turns_of
from hfusion_py.lowering.ascend.slots import Buffer
from hfusion_py.lowering.ascend.split import SPLIT, totals_of
from hfusion_py.lowering.ascend.stages import When, is_read_once, stages_of
from hfusion_py.lowering.ascend.steps import SCALAR_LOOP, c_type, call_of
from hfusion_py.lowering.ascend.sums import sum_bytes, sums_of

_INLINE = "__aicore__ inline"
_HEADERS = {
    "index": (vec.GatherOp, vec.ScatterOp, vec.IndexOp, vec.SortOp),
    "order": (vec.ArgReduceOp, vec.ExpSumOp, vec.ScanOp),
}
"""The helpers that only some ops need."""
_DECLARED = {
    Role.IN: "TQue<TPosition::VECIN, 1>",
    Role.OUT: "TQue<TPosition::VECOUT, 1>",
    Role.TEMP: "TBuf<TPosition::VECCALC>",
}


def print_kernels(program: Program) -> str:
    out, kernels = Lines(), [form for launch in program.launches for form in launch.forms]
    types = {type(op) for kernel in kernels for op in kernel.body_ops()}
    needed = [name for name, ops in _HEADERS.items() if not types.isdisjoint(ops)]
    if "order" not in needed and any(is_product(op) for k in kernels for op in k.body_ops()):
        needed.append("order")
    needed += ["parts"] * any(SPLIT in kernel.attributes or sums_of(kernel) for kernel in kernels)
    out.add("#pragma once", "", *(f'#include "hfusion_{name}.h"' for name in (*needed, "reduce")))
    out.add(f'#include "{program.stem}_tiling.h"')
    out.add("", f"namespace {program.namespace} {{", "using namespace AscendC;")
    out.add("using namespace hfusion;", "")
    calls = (call_of(op, program.target) for kernel in kernels for op in kernel.body_ops())
    configs = sorted({call.config for call in calls if call and call.config})
    for config in configs:
        family, algorithm = config.split("::")
        out.add(f"constexpr {family}Config {config_name(config)} = {{{family}Algo::{algorithm}}};")
    out.add(*[""] * bool(configs))
    for launch in program.launches:
        names = [f"Kernel{launch.name}", f"Kernel{launch.name}Streamed"]
        for kernel, name in zip(launch.forms, names, strict=False):
            _KernelPrinter(Frame(kernel, launch, program.target), launch, name, out).run()
        _print_runner(out, launch, names)
    out.add(f"}}  // namespace {program.namespace}")
    return str(out)


def addresses_of(launch: Launch) -> list[str]:
    parameters = zip(launch.forms[0].body.block.args, launch.names, strict=True)
    buffers = [name for one, name in parameters if isinstance(one.type, vec.BufferType)]
    return [*(f"{name}Addr" for name in buffers), *["records"] * launch.has_phases]


def _sum_records(kernel: vec.KernelOp) -> list[str]:
    """For each sum of columns: where the first core's lies, and the bytes to the next core's."""
    count, size = len(sums_of(kernel)), sum_bytes(kernel)
    return [f"records + {number * size}, {count * size}" for number in range(count)]


def _print_runner(out: Lines, launch: Launch, classes: list[str]) -> None:
    addresses = addresses_of(launch)
    parameters = ", ".join(
        [
            *(f"GM_ADDR {a}" for a in addresses),
            f"const {launch.name}Launch& tiling",
            *["int64_t phase"] * launch.has_phases,
        ]
    )

    def run(number: int) -> None:
        kernel, name = launch.forms[number], classes[number]
        with out.block("if (phase == 1)") if sums_of(kernel) else nullcontext():
            for op, records in zip(sums_of(kernel), _sum_records(kernel), strict=True):
                result = f"{launch.names[kernel.body.block.args.index(op.buffer)]}Addr"
                result += f" + {op.view.offset} * sizeof(float)" * bool(op.view.offset)
                rest = f"{result}, {kernel.sizes[-1]}, tiling.grid.cores"
                out.add(f"AddColumnSums(pipe, {records}, {rest});")
            out.add(*["return;"] * bool(sums_of(kernel)))
        out.add(
            f"{name} op(tiling);",
            f"op.Init({', '.join(['pipe', *addresses])});",
            f"op.Process({'phase' * launch.has_phases});",
        )

    with out.block(f"{_INLINE} void Run{launch.name}(TPipe& pipe, {parameters})", own_line=True):
        out.add("AscendCUtils::SetOverflow(1);  // Overflow gives infinity, and NaN stays NaN.")
        if len(launch.forms) > 1:
            with out.block("if (tiling.isResident)"):
                run(0)
                out.add("return;")
        run(len(launch.forms) - 1)
    out.add("")


class _KernelPrinter:
    def __init__(self, frame: Frame, launch: Launch, name: str, out: Lines) -> None:
        self.frame, self.kernel, self.launch, self.name, self.out = (
            frame,
            frame.kernel,
            launch,
            name,
            out,
        )
        self.memory = [a for a in self.kernel.data_args if isinstance(a.type, vec.BufferType)]
        self.stages = stages_of(self.kernel)
        self.is_split = SPLIT in self.kernel.attributes
        self.functions: dict[str, list[str]] = {}
        axes = varying_axes(self.kernel) if self.stages[0].when is When.SHARED else {}
        self.shared_axes = frozenset[int]().union(
            *(axes.get(v, ()) for op in self.stages[0].ops for v in op.results)
        )

    def run(self) -> None:
        out, tile, data = self.out, self.frame.tile, f"{self.launch.name}Launch"
        self.describe()
        with out.block(f"class {self.name}", "};"):
            out.label("public:")
            out.add(f"static constexpr uint8_t BUFFER_NUM = {tile.depth};")
            out.add(f"static constexpr uint32_t TILE_ELEMENTS = {tile.elements};")
            alignment = f"static constexpr uint32_t ALIGNMENT = {self.frame.geometry.alignment};"
            out.add(f"{alignment}  // Lanes that are a whole number of blocks in every type.", "")
            members = "tiling(tiling), grid(tiling.grid)"
            out.add(f"{_INLINE} explicit {self.name}(const {data}& tiling) : {members} {{}}")
            self.init()
            self.process()
            out.add("")
            out.label("private:")
            for head, body in self.functions.items():
                with out.block(f"{_INLINE} void {head}", own_line=True):
                    out.add(*body)
                out.add("")
            out.add(f"const {data}& tiling;", "const TileGrid& grid;")
            self.members()
        out.add("")

    def describe(self) -> None:
        kernel, facts = self.kernel, kernel_facts(self.kernel, self.frame.target)
        sizes = [
            f"{size if isinstance(size, int) else '?'}{' (reduced)' * (axis in kernel.reduced)}"
            for axis, size in enumerate(kernel.sizes)
            if self.frame.moves_along(axis)
        ]
        used = sum(size for _, size in facts.ub_map)
        self.out.add(
            f"// Over {' x '.join(sizes)} elements, in {used} of {facts.usable_bytes} bytes of UB."
        )
        self.out.add(*{f"// Note: {place(at)}{note}.": None for at, note in facts.caveats})

    def init(self) -> None:
        frame, out = self.frame, self.out
        parameters = ["TPipe& pipe", *(f"GM_ADDR {name}" for name in addresses_of(self.launch))]
        out.add("")
        with out.block(f"{_INLINE} void Init({', '.join(parameters)})", own_line=True):
            for buffer in self.memory:
                name, type = frame.name(buffer), c_type(buffer_element(buffer))
                out.add(f"{name}Gm.SetGlobalBuffer(reinterpret_cast<__gm__ {type}*>({name}Addr));")
            self.bypass_l2()
            self.invalidate_cache()
            for one in frame.buffers:
                depth = "" if one.role is Role.TEMP else "BUFFER_NUM, "
                out.add(f"pipe.InitBuffer({one.name}, {depth}{self.size_of(one)});")
            if sizes := frame.memory.exchange(frame.tile).values():
                numbers = ", ".join(map(str, (frame.memory.record(frame.tile)[1], *sizes)))
                out.add(f"parts.Init(pipe, records, {numbers});")
            for name, records in zip(frame.memory.sums, _sum_records(self.kernel), strict=True):
                out.add(f"{name}.Init(pipe, {records}, {self.kernel.sizes[-1]});")
            for op in self.kernel.body_ops():
                if (
                    isinstance(op, vec.TileOp)
                    and (call := call_of(op, frame.target))
                    and call.setup
                ):
                    out.add(call.setup.format_map(Fields(op, call, Tensors(frame, {}))))

    def bypass_l2(self) -> None:
        """What is read once would only push other data out, if the kernel moves more than fits."""
        frame, sizes = self.frame, known(self.kernel.sizes)
        if frame.target.l2_bytes is None:
            return
        least = frame.target.l2_bytes // frame.geometry.traffic
        names = [frame.name(buffer) for buffer in self.memory if is_read_once(self.kernel, buffer)]
        if names and (None in sizes or prod(filter(None, sizes)) > least):
            with self.out.block(f"if (grid.elements > {least})"):
                hint = "Gm.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);  // Read once."
                self.out.add(*(name + hint for name in names))

    def invalidate_cache(self) -> None:
        """The scalar unit reads indices through a cache, which DMA stores do not update."""
        for buffer, port in zip(self.memory, self.launch.buffers, strict=True):
            is_index = any(vec.ADDRESS in use.operation.attributes for use in buffer.uses)
            if is_index and port.kind not in (Kind.INPUT, Kind.CONSTANT):
                type, name = c_type(buffer_element(buffer)), self.frame.name(buffer)
                self.out.add(
                    f"DataCacheCleanAndInvalid<{type}, CacheLine::ENTIRE_DATA_CACHE>({name}Gm);"
                )
                return

    def size_of(self, buffer: Buffer) -> str:
        width, rest = divmod(buffer.bytes, self.frame.tile.elements)
        return str(buffer.bytes) if rest or width > 32 else f"TILE_ELEMENTS * {width}"

    def members(self) -> None:
        frame, out = self.frame, self.out
        for buffer in self.memory:
            out.add(f"GlobalTensor<{c_type(buffer_element(buffer))}> {frame.name(buffer)}Gm;")
        out.add(*(f"{_DECLARED[buffer.role]} {buffer.name};" for buffer in frame.buffers))
        out.add(*["Parts parts;"] * bool(frame.memory.exchange(frame.tile)))
        out.add(*(f"ColumnSums {name};" for name in frame.memory.sums))
        starts = [f"{s} = 0" for axis, s in enumerate(frame.starts) if frame.moves_along(axis)]
        extents = ["columns"] if frame.is_flat else ["rows", "columns", "pitch", "count"]
        out.add(
            "// Where the current tile starts, and its extents.", f"int64_t {', '.join(starts)};"
        )
        out.add(f"uint32_t {', '.join(f'{name} = 1' for name in extents)};")
        out.add(*["bool isFirstStep = true;"] * self.kernel.is_streamed)

    def process(self) -> None:
        frame, out, kernel = self.frame, self.out, self.kernel
        axes = [axis for axis in range(len(kernel.sizes)) if frame.moves_along(axis)]
        parallel = [axis for axis in axes if axis not in kernel.reduced]
        # What is shared changes least often if its axes are the outermost.
        turns = turns_of(kernel)
        parallel.sort(
            key=lambda axis: (
                axis in turns.axes,
                axis in turns.axes or axis not in self.shared_axes,
            )
        )
        self.locate("LocateTile", "tile", parallel, whole=kernel.reduced * kernel.is_resident)
        if kernel.is_streamed:
            self.locate("LocateStep", "step", [axis for axis in axes if axis in kernel.reduced], ())
        out.add("")
        with out.block(
            f"{_INLINE} void Process({'int64_t phase' * self.launch.has_phases})", own_line=True
        ):
            self.share_tiles(turns)
            with out.block("for (int64_t tile = begin; tile < end; ++tile)"):
                out.add(*["const int64_t part = tile % grid.parts;"] * self.is_split)
                out.add(f"LocateTile(tile{' / grid.parts' * self.is_split});")
                last = max((n for n, a in enumerate(parallel) if a in self.shared_axes), default=-1)
                inner = [f"{frame.starts[axis]} == 0" for axis in parallel[last + 1 :]]
                at_new_band = (" && ".join(inner) or "true") * bool(self.shared_axes)
                first_own = self.stages[0].when is When.SHARED
                for number in range(len(self.stages)):
                    if turns.owner and number == first_own:
                        self.skip_others(turns.owner)
                    self.stage(number, at_new_band)
            if frame.memory.sums:
                with out.block("if (begin < end)"):
                    out.add(*(f"{name}.Save();" for name in frame.memory.sums))

    def tile_count(self, axis: int) -> str:
        if axis < len(self.kernel.sizes) - 2:
            return self.frame.index(self.kernel.sizes[axis])
        return f"grid.{self.frame.starts[axis]}Tiles"

    def share_tiles(self, turns: Turns) -> None:
        begin, end = "FirstTile(grid)", "FirstTile(grid, 1)"
        if turns.owner:
            begin, end = "0", "grid.tiles"
        elif turns.axes:
            self.out.add("// Tiles that may store to one address go to one core, in order.")
            self.out.add(
                f"const int64_t turns = {' * '.join(map(self.tile_count, sorted(turns.axes)))};"
            )
            begin, end = (f"RoundedUp({first}, turns)" for first in (begin, end))
        self.out.add(f"const int64_t begin = {begin};", f"const int64_t end = {end};")

    def skip_others(self, owner: SSAValue) -> None:
        self.out.add("// Each address has one core, so that repeated indices keep their order.")
        index = IndexPrinter(self.frame, self.out).value(owner)
        with self.out.block(f"if (!IsOwn(grid, {index}, column))"):
            self.out.add("continue;")

    def stage(self, number: int, at_new_band: str) -> None:
        out, stage = self.out, self.stages[number]
        suffix = "Shared" if stage.when is When.SHARED else str(number) * self.kernel.is_streamed
        printer = StagePrinter(self.frame, stage)
        bodies = {f"{name}{suffix}()": body for name, body in printer.functions().items()}
        self.functions.update(bodies)
        calls = [f"{head};" for head in bodies]
        if stage.when is When.EACH_STEP:
            self.sweep(number, printer, calls)
        elif self.is_split and printer.stores:
            with out.block("if (part == 0)"):
                out.add(*calls)
        elif stage.when is When.SHARED:
            changed = f" || ({at_new_band})" if "&&" in at_new_band else f" || {at_new_band}"
            out.add("// These values serve a run of tiles.")
            with out.block(f"if (tile == begin{changed * bool(at_new_band)})"):
                out.add(*calls)
        else:
            out.add(*calls)

    def sweep(self, number: int, printer: StagePrinter, calls: list[str]) -> None:
        out, totals = self.out, printer.totals
        has_scan = any(isinstance(op, vec.ScanOp) for op in totals)
        # An instruction's first step sets its total, so only an empty sweep needs the identity.
        always = has_scan or any(SCALAR_LOOP in op.attributes for op in totals)
        if always or (totals and not all(known(self.kernel.sizes)[a] for a in self.kernel.reduced)):
            self.functions[f"StartSweep{number}()"] = printer.on_totals(Statements.start)
            with nullcontext() if always else out.block("if (grid.steps == 0)"):
                out.add(f"StartSweep{number}();")
        if not (self.is_split and totals):
            self.steps(calls, bool(totals))
            return
        save, join = f"SaveTotals{number}", f"JoinTotals{number}"
        self.functions[f"{save}(int64_t record)"] = printer.on_totals(Statements.save)
        self.functions[f"{join}(int64_t first, uint32_t saved)"] = printer.on_totals(
            Statements.join
        )
        phase = sum(bool(totals_of(stage)) for stage in self.stages[:number])
        if not has_scan:
            with out.block(f"if (phase <= {phase})"):
                self.steps(calls, reduces=True)
        with out.block("if (grid.parts > 1)"):
            with out.block(f"if (phase == {phase})"):
                if has_scan:  # For its total alone.
                    self.functions[f"Discard{number}()"] = printer.discard()
                    self.steps([call.replace("CopyOut", "Discard") for call in calls], False)
                out.add(f"{save}(tile);", "continue;")
            if not has_scan and not any(
                s.when is When.EACH_STEP for s in self.stages[number + 1 :]
            ):
                with out.block("if (part != 0)"):
                    out.add("continue;")
            out.add(f"{join}(tile - part, {'part' if has_scan else 'grid.parts'});")
        if has_scan:
            self.steps(calls, reduces=False)

    def steps(self, calls: list[str], reduces: bool) -> None:
        parted = "FirstStep(grid, part)", "FirstStep(grid, part + 1)"
        first, end = parted if self.is_split else ("0", "grid.steps")
        with self.out.block(f"for (int64_t step = {first}; step < {end}; ++step)"):
            self.out.add(
                *[f"isFirstStep = step == {first};"] * reduces, "LocateStep(step);", *calls
            )

    def locate(self, name: str, number: str, axes: list[int], whole: tuple[int, ...]) -> None:
        """`number` counts the tiles along `axes`, the last of them fastest."""
        frame, lines, loops = self.frame, [], len(self.kernel.sizes) - 2
        for axis in reversed(axes):
            start, is_last = frame.starts[axis], axis == axes[0]
            count = self.tile_count(axis)
            position = number if is_last else f"{number} % {count}"
            if axis < loops:
                lines.append(f"{start} = {position};")
            else:
                extent = f"grid.tile{start.title()}s"
                lines.append(f"{start} = {position} * {extent};")
                lines.append(f"{start}s = AtMost(grid.{start}s - {start}, {extent});")
            lines += [f"{number} /= {count};"] * (not is_last)
        lines += [f"{(s := frame.starts[a])}s = grid.{s}s;" for a in whole if frame.moves_along(a)]
        if not frame.is_flat:
            lines += ["pitch = PadTo(columns, ALIGNMENT);", "count = rows * pitch;"]
        self.functions[f"{name}(int64_t {number})"] = lines
