"""Builds the printed kernels and tiling function against the CPU model, and runs them."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.control import is_kernel
from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.helpers import with_helpers
from hfusion_py.backends.ascendc.imperative import complaint
from hfusion_py.backends.ascendc.interface import Slot
from hfusion_py.backends.ascendc.signature import operator_of
from hfusion_py.backends.ascendc.sources import shared_sources
from hfusion_py.backends.ascendc.statements import BAD_INDEX, blame
from hfusion_py.backends.ascendc.structs import Planned, TensorType, pack_call
from hfusion_py.backends.ascendc.text import fill
from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.imperative import CheckedOp
from hfusion_py.dialect.locations import error_at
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
_INPUT, _IN_OUT, _OUTPUT, _SCRATCH = range(4)
"""`npu_model::Role`. The model checks that an output is completely written."""


class _Request(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("call", "planned")),
        *(
            (name, ctypes.c_int64)
            for name in ("planned_bytes", "cores", "division_error", "buffers")
        ),
        ("names", ctypes.POINTER(ctypes.c_char_p)),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("roles", "firsts")),
        ("fault", ctypes.c_char_p),
    )


class Model:
    """An operator, built once for all its variants. Calls share no state."""

    def __init__(self, op: Definition) -> None:
        self.op, self.cores, self.division_error = op, op.target.cores, 0
        self._steps = [("", "setting up")]
        sources = with_helpers(shared_sources(op), op.target.npu_arch)
        path = f"op_kernel/{op.stem}_kernel.h"
        sources[path] = _STEP_COMMENT.sub(self._marked, sources[path])
        self._library = build({**sources, _MAIN: _harness(op)}, _MAIN, op.target.modelled_as)
        ops = [inner for program in op.programs for inner in program.variant.module.walk()]
        self.stops = {complaint(x): x for x in ops if isinstance(x, CheckedOp) and x.message}
        self.checks = {blame(one): one for one in ops if isinstance(one, vec.IndexOp)}

    def _marked(self, comment: re.Match[str]) -> str:
        """Lets a profile count each call against the line of the source that it comes from."""
        self._steps.append((comment[1] or "", comment[2]))
        return f"npu_model::Mark({len(self._steps) - 1});"

    def _name(self, site: Site) -> tuple[str, str]:
        return ("", f"{site.pipe} {site.array}") if site.array else self._steps[site.mark]

    def _request(self, call: Any, planned: Planned) -> _Request:
        addresses = ctypes.addressof(call), ctypes.addressof(planned.memory)
        return _Request(*addresses, ctypes.sizeof(planned.memory), self.cores, self.division_error)

    def plan(self, values: Sequence[Any]) -> Planned:
        """Runs the tiling function. The values are those of `pack_call`."""
        call, planned = pack_call(self.op, values), Planned(self.op)
        request = self._request(call, planned)
        self._library.call("plan", (), [ctypes.addressof(request)])
        if request.fault:
            raise HFusionError(request.fault.decode(errors="replace"))
        return planned

    def launch(
        self, values: Sequence[Any], arrays: Mapping[Slot, Sequence[Array]], profiles: bool
    ) -> Counters | Profile:
        """Runs a call that `plan` took. `arrays` has its tensors and results, laid out."""
        call, planned = pack_call(self.op, values), Planned(self.op)
        request, slots = self._request(call, planned), [*self.op.inputs, *self.op.outputs]
        buffers, names, roles, firsts = list[Array](), list[bytes](), list[int](), list[int]()
        request.buffers = count = sum(len(arrays[slot]) for slot in slots)
        for slot in slots:
            firsts.append(len(buffers) if arrays[slot] else count)
            for index, array in enumerate(arrays[slot]):
                buffers.append(underlying(array))
                names.append((slot.label + f"[{index}]" * slot.is_list).encode())
                roles.append(self._role(slot))
        request.names = (ctypes.c_char_p * count)(*names)
        request.roles, request.firsts = ((ctypes.c_int64 * len(x))(*x) for x in (roles, firsts))
        try:
            if profiles:
                return self._library.profile(
                    "run", buffers, [ctypes.addressof(request)], self._name
                )
            return self._library.call("run", buffers, [ctypes.addressof(request)])
        except HFusionError as error:
            raise self._located(error) from None

    def _role(self, slot: Slot) -> int:
        if not slot.is_result:
            return _IN_OUT if slot.is_written else _INPUT
        ports = (port for one in self.op.programs for port in one.results if port.slot is slot)
        return _OUTPUT if all(isinstance(x.value.owner, vec.AllocOp) for x in ports) else _SCRATCH

    def _located(self, error: HFusionError) -> HFusionError:
        """Rewords a failed index check as the user's bad index, at its source line."""
        for start, op in self.checks.items():
            if found := re.search(rf"{re.escape(start)}(-?\d+) {BAD_INDEX} (\d+)", error.message):
                return bad_index(op, int(found[1]), int(found[2]))
        for start in sorted(self.stops, key=len, reverse=True):
            if found := re.search(rf"{re.escape(start)}(: [\w -]*)?", error.message):
                stop = self.stops[start]
                return error_at(
                    stop, (stop.message.data if stop.message else "") + (found[1] or "")
                )
        return error


def _harness(op: Definition) -> str:
    addresses = "".join(
        f"addresses + request.firsts[{n}], "
        if slot.is_list
        else f"addresses[request.firsts[{n}]], "
        for n, slot in enumerate((*op.inputs, *op.outputs))
    )
    tables = [
        f'npu_model::AddRegion("{name}", (void*){table}, sizeof({table}), npu_model::Role::Input);'
        for name in op.tables.values()
        for table in [f"{op.namespace}::{name}"]
    ]
    names = {"stem": op.stem, "namespace": op.namespace, "name": op.name}
    names["has_grid"] = str(is_kernel(op.programs[0].function)).lower()
    return "\n".join(fill("harness.cpp.in", **names, addresses=addresses, tables=tables))


class SimulatedFunction(Model):
    """`ascendc-sim`: a function as an operator of one variant."""

    profiles = False

    def __init__(self, module: ModuleOp, function: FuncOp, target: AscendTarget) -> None:
        op = Definition(*operator_of([function]), target)
        # With launches that do nothing, the runtime checks a call and makes room for its results.
        self._dry_run = HostFunction(module, function, lambda _: lambda _: lambda *_: None)
        super().__init__(op)
        self.written = self._dry_run.written
        self.counters: Any = None
        """Of the latest run; or its `Profile`."""

    def run(self, args: list[Array], outs: Sequence[Array | None] | None) -> list[Array]:
        if is_kernel(function := self.op.programs[0].function):
            hint = "launch it as program[grid](*args), or program[grid].profile(*args)"
            raise error_at(function, "on Ascend, a Triton kernel runs only as a grid", hint)
        (program,), results = self.op.programs, self._dry_run.run(args, outs)
        values = [
            TensorType(port.declared, array.shape) if port.slot else array.item()
            for port, array in zip(program.arguments, args, strict=True)
        ]
        end = program.function.body.block.last_op
        held = dict(zip(end.operands if end else (), results, strict=True))
        held.update(zip(program.function.args, args, strict=True))
        planned = self.plan(values)
        for port in program.results:
            assert port.slot is not None
            if port.slot.is_tensor:
                assert planned[port.slot] == (port.declared, held[port.value].shape)
        ports = [
            port
            for port in (*program.tensors, *program.results)
            if port.slot in (*self.op.inputs, *self.op.outputs)
        ]
        with restored_on_error([args[n] for n in self.written if self.checks or self.stops]):
            arrays = {port.slot: [held[port.value]] for port in ports if port.slot}
            self.counters = self.launch(values, arrays, self.profiles)
        for port in program.results:
            if port.slot and not port.slot.is_tensor and port.value not in program.function.args:
                held[port.value][...] = planned[port.slot]
        return results


class ProfiledFunction(SimulatedFunction):
    profiles = True

    @property
    def profile(self) -> Profile:
        """Of the latest run."""
        assert isinstance(self.counters, Profile)
        return self.counters
