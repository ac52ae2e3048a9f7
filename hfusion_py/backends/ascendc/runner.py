"""`ascendc-sim`: builds the printed kernels and tiling function against the CPU model."""

import re
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.backends.ascendc.program import Kind, Port, Program
from hfusion_py.backends.ascendc.sources import shared_sources
from hfusion_py.backends.ascendc.statements import BAD_INDEX, blame
from hfusion_py.backends.ascendc.text import Lines
from hfusion_py.dialect import vec
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.host import HostFunction
from hfusion_py.runtime.launches import bad_index
from hfusion_py.runtime.memory import restored_on_error, underlying
from hfusion_py.simulator.profile import Profile, Site
from hfusion_py.simulator.toolchain import Counters, build
from hfusion_py.targets import AscendTarget

_MAIN = "harness.cpp"
_STEP_COMMENT = re.compile(r"^ {8,}// (?:(.*?:\d+): )?(.*)$", re.MULTILINE)
"""In a kernel's methods, a comment says which line of the source the next calls come from."""


class SimulatedFunction:
    def __init__(self, module: ModuleOp, function: FuncOp, target: AscendTarget) -> None:
        self._program = program = Program(module, function, target)
        sources = {**self._sources(), _MAIN: print_harness(program)}
        # With launches that do nothing, the runtime checks a call and makes room for its results.
        self._dry_run = HostFunction(module, function, lambda _: lambda _: lambda *_: None)
        self._library = build(sources, _MAIN, target.modelled_as)
        self.written = self._dry_run.written
        self._checks = {blame(op): op for op in module.walk() if isinstance(op, vec.IndexOp)}
        self.cores, self.division_error = target.cores, 0
        self.counters: Counters | None = None
        """Of the latest run."""

    def _sources(self) -> dict[str, str]:
        return shared_sources(self._program)

    def _call(self, buffers: Sequence[Array], integers: Sequence[int]) -> None:
        self.counters = self._library.call("run", buffers, integers)

    def _located(self, error: HFusionError) -> HFusionError:
        """Rewords a failed index check as the user's bad index, at its source line."""
        for start, op in self._checks.items():
            if found := re.search(rf"{re.escape(start)}(-?\d+) {BAD_INDEX} (\d+)", error.message):
                return bad_index(op, int(found[1]), int(found[2]))
        return error

    def run(self, args: list[Array], outs: Sequence[Array | None] | None) -> list[Array]:
        results = self._dry_run.run(args, outs)
        arrays = dict(zip(self._program.results, results, strict=True))
        arrays.update(zip(self._program.arguments, args, strict=True))
        ports = _buffers(self._program)
        # The host holds every float scalar as a float.
        held = {
            port: arrays[port].astype(np.float32)
            for port in ports
            if port.kind is Kind.SCALAR and port.element.is_float
        }
        buffers = [held.get(port, arrays[port]) for port in ports]
        sizes = [size for buffer in buffers for size in buffer.shape]
        settings = [self.cores, self.division_error]
        try:
            with restored_on_error([args[n] for n in self.written if self._checks]):
                self._call(list(map(underlying, buffers)), [*settings, *sizes])
        except HFusionError as error:
            raise self._located(error) from None
        for port in held.keys() & self._program.scalar_results:
            arrays[port][...] = held[port]
        return results


class ProfiledFunction(SimulatedFunction):
    """Counts each call against the line of the user's source that it comes from."""

    profile: Profile
    """Of the latest run."""

    def _sources(self) -> dict[str, str]:
        self._steps = [("", "setting up")]

        def marked(comment: re.Match[str]) -> str:
            self._steps.append((comment[1] or "", comment[2]))
            return f"npu_model::Mark({len(self._steps) - 1});"

        return {
            path: _STEP_COMMENT.sub(marked, text) if path.endswith("_kernel.h") else text
            for path, text in super()._sources().items()
        }

    def _call(self, buffers: Sequence[Array], integers: Sequence[int]) -> None:
        self.profile = self._library.profile("run", buffers, integers, self._name)

    def _name(self, site: Site) -> tuple[str, str]:
        return ("", f"{site.pipe} {site.array}") if site.array else self._steps[site.mark]


def _buffers(program: Program) -> list[Port]:
    """What Python passes to the harness, in order."""
    return list(dict.fromkeys([*program.arguments, *program.results]))


def print_harness(program: Program) -> str:
    out, stem, name = Lines(), program.stem, program.name
    out.add('#include "model_harness.h"')
    out.add("#define HFUSION_LAUNCH(kernel, cores, host, ...) \\")
    out.add("    static_cast<npu_model::Host*>(host)->Launch(cores, kernel, __VA_ARGS__)")
    out.add(f'#include "direct/{stem}_launch.h"', f'#include "op_host/{stem}_plan.h"')
    with out.block("MODEL_ENTRY(run)"):
        out.add("host.SetDivisionError(int(host.Integer(1)));", "host.SetAutoSync(false);")
        integers = 2
        for number, port in enumerate(_buffers(program)):
            sizes = [f"host.Integer({integers + axis})" for axis in range(len(port.shape))]
            integers += len(sizes)
            out.add(f'uint8_t* {port.name}Addr = host.{_role(port)}({number}, "{port.name}");')
            out.add(f"const int64_t {port.name}Shape[] = {{{', '.join(sizes) or '0'}}};")
        for port in program.of_kind(Kind.CONSTANT):
            bits = f"{program.namespace}::{port.name}Bits"
            out.add(f'uint8_t* {port.name}Addr = host.Constant({bits}, "{port.name}");')
        for port in program.arguments:
            if port.kind is Kind.SCALAR:
                out.add(f"const auto {port.name}Value = *({port.scalar_type}*){port.name}Addr;")
        out.add(f"{program.namespace}::{name}Plan plan;")
        out.add(f"const char* fault = {program.planning_call('host.Integer(0)')};")
        out.add('npu_model::Require({"the tiling function", {}}, !fault, fault);')
        for port in program.of_kind(Kind.OUTPUT):
            for axis in range(len(port.shape)):
                out.add(f"ASSERT(plan.{port.name}Shape[{axis}] == {port.name}Shape[{axis}]);")
        for port in program.scalar_results:
            out.add(f"*({port.scalar_type}*){port.name}Addr = plan.{port.name}Value;")
        addresses = [f"{port.name}Addr" for port in program.addresses]
        workspace = "host.Workspace(plan.tiling.workspaceBytes)"
        out.add(f"Launch{name}({', '.join(['plan.tiling', '&host', *addresses, workspace])});")
    return str(out)


def _role(port: Port) -> str:
    """The port's role in the model, which checks that an `Output` is completely written."""
    if port.kind is Kind.OUTPUT:
        return "Output" if isinstance(port.value.owner, vec.AllocOp) else "Scratch"
    return "InOut" if port.kind is Kind.IN_PLACE else "Input"
