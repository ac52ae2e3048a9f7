"""Finds a small call of each variant for a project's test, and stores what the reference gives."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument

from hfusion_py.analysis.control import is_kernel
from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.expressions import evaluate
from hfusion_py.backends.ascendc.interface import DTYPES, Slot
from hfusion_py.backends.ascendc.op_def import as_attribute
from hfusion_py.backends.ascendc.program import Port, Program
from hfusion_py.backends.ascendc.signature import REQUIRED
from hfusion_py.backends.registry import BACKENDS
from hfusion_py.check.inputs import size_chooser
from hfusion_py.dialect import vec
from hfusion_py.dialect.asm import print_module
from hfusion_py.dialect.layouts import overlaps_itself, strides_at
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.compare import default_tolerance
from hfusion_py.operators import check
from hfusion_py.passes.modules import find_entry, is_lowered
from hfusion_py.report.estimate import estimate
from hfusion_py.runtime import program as runtime
from hfusion_py.runtime.arguments import Parameter
from hfusion_py.runtime.copies import copy_into
from hfusion_py.runtime.host import HostFunction

Call = dict[str, Any]
"""By parameter, with a `_Tensor` for each tensor."""

_SMALL = 1 << 15
"""Elements of a tensor that several cores share, and that take the reference no time."""
_MOST_STORED = 1 << 19
_RANGES = ((-127, 128), (-50, 50)), ((8, 64), (1, 4)), ((-127, 128), (0, 1))
"""For floats and for integers: tried in turn, until the function takes them and stays finite."""
_USUAL = {"float": 2.0, "int": 2, "bool": True, "str": ""}


class _Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def numel(self) -> int:
        return math.prod(self.shape)


class _Trial(NamedTuple):
    """A call that a variant takes."""

    call: Call
    elements: int
    """Of its largest argument or result."""
    launched: Sequence[tuple[str, tuple[int, ...]]] = ()
    """Each launch's kernel and sizes."""


def test_files(
    library: str, operators: Sequence[tuple[Definition, Sequence[ModuleOp]]]
) -> dict[str, str]:
    """Each operator comes with its variants' modules, from before they were lowered."""
    cases = []
    for op, sources in operators:
        earlier: list[_Variant] = []
        for program, source in zip(op.programs, sources, strict=True):
            earlier.append(_Variant(op, program, source, earlier[:]))
            cases.append(json.dumps(earlier[-1].case()))
    head = json.dumps({"library": library, "chip": operators[0][0].target.name})[:-1]
    return {
        "test/check.py": (files(__package__) / "check.py").read_text(encoding="utf-8"),
        "test/cases.json": head + ', "cases": [\n' + ",\n".join(cases) + "\n]}\n",
    }


def _each_tensor(call: Call, function: Callable[[_Tensor], Any]) -> Call:
    def visit(value: Any) -> Any:
        if isinstance(value, _Tensor):
            return function(value)
        return list(map(visit, value)) if isinstance(value, list | tuple) else value

    return {name: visit(value) for name, value in call.items()}


class _Variant:
    def __init__(
        self, op: Definition, program: Program, source: ModuleOp, earlier: list["_Variant"]
    ) -> None:
        self.op, self.program, self.source, self.earlier = op, program, source, earlier
        self.names = {slot: name for name, slot in op.by_name.items()}
        self._launched: list[tuple[str, tuple[int, ...]]] = []
        self._host = HostFunction(program.variant.module, program.function, self._recorder)
        parameters = runtime.parameters_of(program.function)[0]
        numbers = [program.function.args.index(port.value) for port in program.arguments]
        self._parameters = [parameters[number] for number in numbers]
        self._expressions = [program.variant.arguments[number] for number in numbers]
        self._has_grid = is_kernel(program.function)
        self._has_loops = any(launch.is_program for launch in program.launches)

    def _recorder(self, kernels: Sequence[vec.KernelOp]) -> Any:
        """In place of a backend: a launch only notes its kernel and its sizes."""
        name = kernels[0].sym_name.data
        if kernels[0].parent is None:  # The CPU's own early check of indices.
            return lambda indices: lambda *_: None
        return lambda indices: lambda *_: self._launched.append((name, indices))

    def case(self) -> dict[str, Any]:
        if self._has_grid:
            timed = small = self._launch_example()
        else:
            timed = next(filter(None, map(self._chosen, self._examples(large=True))), None)
            small = next(filter(None, map(self._chosen, self._examples(large=False))), timed)
        if small is None:
            title = f"{self.op.function}, variant {len(self.earlier)}"
            return {"title": title, "missing": "hfusion-py found no call of it to test"}
        timed, small = timed or small, small if self._has_grid else self._shrunk(small)
        written = [slot for slot in self.op.inputs if slot.is_written]
        title = ", ".join(f"{slot.label}={timed.call[name]!r}" for slot, name in self.names.items())
        ports = [*self.program.results, *(x for s in written for x in self._ports(s))]
        case = {
            "title": f"{self.op.function}({title})",
            "library": self.op.stem,
            "function": self.op.function,
            "written": [slot.label for slot in written],
            "tolerances": list(map(self._tolerance, ports)),
            "cann": self._for_cann(small.call),
            "estimate": None if self._has_loops else round(self._estimate(timed), 2),
        }
        return case | self._values(case, small, timed)

    def _for_cann(self, call: Call) -> dict[str, Any]:
        op = self.op
        return {
            "inputs": [slot.label for slot in op.inputs],
            "attributes": {
                x.cann_name: as_attribute(x, call[self.names[x]]) for x in op.attributes
            },
            "outputs": [
                [x.slot.is_tensor and x.slot.cann_name, x.slot.is_list, DTYPES[x.declared]]
                for x in self.program.results
                if x.slot
            ],
        }

    def _ports(self, slot: Slot) -> list[Port]:
        ports = (port for port in self.program.tensors if port.slot is slot)
        return sorted(ports, key=lambda port: port.index or 0)

    def _tolerance(self, port: Port) -> tuple[float, float]:
        """A quantized value may round the other way where the chip's quotient differs."""
        has_floats = any(other.element.is_float for other in self.program.tensors)
        is_quantized = has_floats and port.element.is_int and port.element.bits == 8
        return (0, 1) if is_quantized else default_tolerance(port.element)

    # Sizes.

    def _launch_example(self) -> _Trial | None:
        """Only a real launch says which sizes and grid fit a Triton kernel's arguments.

        Its inputs are drawn at random, which will not do for integers: they may be addresses.
        """
        example, tensors = self.program.variant.example, self.program.tensors
        if not example or any(
            x.element.is_int and x.slot and not x.slot.is_written for x in tensors
        ):
            return None
        call = self._call(example)
        elements = max((x.numel() for x in call.values() if isinstance(x, _Tensor)), default=0)
        return _Trial(call, elements) if elements <= _MOST_STORED else None

    def _examples(self, large: bool) -> Iterator[Call]:
        example, ports = self.program.variant.example or {}, self.program.tensors
        if all(port.slot and self.names[port.slot] in example for port in ports) and example:
            yield self._call(example)
            return
        rank = max([1, *(port.shape.count(None) for port in ports)])
        size = 1 << 22 // rank if large else int((_SMALL / 3) ** (1 / rank)) | 1
        choose = size_chooser(
            self.source, find_entry(self.source, self.program.variant.entry), {}, {}
        )
        for shapes, numbers in map(choose, [size, size // 8 * 8 or 4, 64, 256, 3, 1]):
            given: dict[str, Any] = {}
            for n, (port, text) in enumerate(
                zip(self.program.arguments, self.program.variant.arguments, strict=True)
            ):
                if port.slot and port.slot.is_list:
                    given.setdefault(self.names[port.slot], []).append(shapes[n])
                elif port.slot or n in numbers:
                    given[text] = shapes[n] if port.slot else numbers[n]
            yield self._call(given | {**example})

    def _call(self, given: Mapping[str, Any]) -> Call:
        call = {}
        for slot, name in self.names.items():
            usual = None if slot.is_optional else [] if slot.is_list else _USUAL.get(slot.kind, ())
            value = given.get(name, usual if slot.default is REQUIRED else slot.default)
            if slot.is_tensor and value is not None:
                shapes, dtypes = value if slot.is_list else [value], self._ports(slot)
                declared = [*(port.declared for port in dtypes), *["f32"] * len(shapes)]
                tensors = [
                    _Tensor(x, tuple(shape)) for x, shape in zip(declared, shapes, strict=False)
                ]
                value = tensors if slot.is_list else tensors[0]
            call[name] = list(value) if type(value) is tuple else value
        return call

    def _operands(self, call: Call) -> list[Any]:
        operands = []
        for port, text in zip(self.program.arguments, self._expressions, strict=True):
            value, element = evaluate(text, call), port.element
            kind = float if element.is_float else bool if element.is_bool else int
            operands.append(value if port.slot else kind(value))
        return operands

    def trial(self, call: Call) -> _Trial | None:
        """Runs the host function with no data, if the variant takes the call."""
        self._launched.clear()
        with suppress(HFusionError, ArithmeticError, LookupError, TypeError, ValueError):
            operands = self._operands(call)
            pairs = zip(self.program.arguments, operands, strict=True)
            if any(port.slot and getattr(x, "dtype", "") != port.declared for port, x in pairs):
                return None
            clauses = *self.program.guard, *self.program.variant.guard
            if all(evaluate(clause, call) for clause in clauses):
                arrays = list(map(_stand_in, self._parameters, operands))
                sizes = [array.size for array in (*arrays, *self._host.run(arrays, None))]
                return _Trial(call, max(sizes, default=0), self._launched[:])
        return None

    def _chosen(self, call: Call) -> _Trial | None:
        return None if any(one.trial(call) for one in self.earlier) else self.trial(call)

    def _estimate(self, trial: _Trial) -> float:
        total, started = 0.0, set[int]()
        rounds = {one: n for n, ones in enumerate(self.program.rounds) for one in ones}
        ahead = [(rounds[one], one) for one in self.program.launches if one in rounds]
        for name, indices in trial.launched:
            while ahead[0][1].op.kernel_names[0] != name:
                ahead.pop(0)
            number, launch = ahead.pop(0)

            def value(index: vec.Index, indices: tuple[int, ...] = indices) -> int:
                return indices[index.index] if isinstance(index, BlockArgument) else int(index)  # type: ignore[arg-type]

            kernel = launch.forms[0 if launch.forms[0].grid(value).steps == 1 else -1]
            total += estimate(kernel, value, number in started).microseconds
            started.add(number)
        return total

    def _shrunk(self, trial: _Trial) -> _Trial:
        """Cuts one size wherever it stands, or all large ones, while the variant takes that."""
        while trial.elements > _SMALL:
            found: set[int] = set()
            _each_tensor(trial.call, lambda tensor: found.update(tensor.shape))  # noqa: B023
            sizes = sorted((size for size in found if size > 3), reverse=True)
            leap = math.isqrt(trial.elements // _SMALL)  # Far from the goal, halving is slow.
            changes = [{x: x // leap | 1} for x in sizes if 2 < leap < x // 2]
            changes += [{x: new} for x in sizes for new in (x // 2 | 1, x // 2, x // 4 * 2)]
            changes += [{x: x // 2 for x in sizes[:count]} for count in range(2, len(sizes) + 1)]
            calls = (_each_tensor(trial.call, partial(_resized, one)) for one in changes)
            if (smaller := next(filter(None, map(self._chosen, calls)), None)) is None:
                break
            trial = smaller
        return trial

    # Values.

    def _described(self, call: Call, ranges: Sequence[tuple[int, int]]) -> dict[str, Any]:
        seeds = iter(range(1 << 30))

        def describe(tensor: _Tensor) -> dict[str, Any]:
            low, high = ranges["f" not in tensor.dtype]
            low = max(low, 0) if "u" in tensor.dtype else low
            low, high = (0, 2) if tensor.dtype == "i1" else (low, high)
            drawn = {"low": low, "high": high, "seed": next(seeds)}
            return {"dtype": DTYPES[tensor.dtype], "shape": list(tensor.shape), **drawn}

        described = _each_tensor(call, describe)
        for port, parameter in zip(self.program.arguments, self._parameters, strict=True):
            if port.slot and port.strides:
                own = described[self.names[port.slot]]
                own["strides"] = list(strides_at(parameter.strides or (), own["shape"]))
        return {slot.label: described[name] for slot, name in self.names.items()}

    def _values(self, case: dict[str, Any], small: _Trial, timed: _Trial) -> dict[str, Any]:
        end = self.program.function.body.block.last_op
        returned = list(end.operands if end else ())
        pairs = zip(self.program.arguments, self._operands(small.call), strict=True)
        run = {
            "operands": [[x.slot.label, x.index or 0] if x.slot else value for x, value in pairs],
            "results": [
                [returned.index(x.value), DTYPES[x.declared]] for x in self.program.results
            ],
        }
        calls = [
            {
                "arguments": self._described(small.call, one),
                "timed": self._described(timed.call, one),
            }
            for one in _RANGES
        ]
        if small.elements > _MOST_STORED:
            has_indices = any(isinstance(op, vec.IndexOp) for op in self.program.device.walk())
            return {**calls[-has_indices], **run, "module": print_module(self.source)}
        backend = BACKENDS["numpy" if is_lowered(self.source) else "reference"]
        function = find_entry(self.source, self.program.variant.entry)
        executable = backend.build(self.source, function, 1)
        compiled = runtime.Program(function, "", executable, partial(copy_into, threads=1))

        def program(*operands: Any) -> Any:
            return (
                compiled[operands[-3:]](*operands[:-3]) if self._has_grid else compiled(*operands)
            )

        found: dict[str, Any] = {}
        for call in calls:
            with suppress(HFusionError), np.errstate(all="ignore"):
                expected = check.expected_of(case | call | run, program)
                values = [value for one in expected for value in one["values"]]
                if 4 * sum(map(math.isfinite, values)) >= 3 * len(values):
                    return {**call, "expected": expected}
                found = found or {**call, "expected": expected}
        return found or {"missing": "the function refuses the inputs that hfusion-py drew"}


def _resized(changes: Mapping[int, int], tensor: _Tensor) -> _Tensor:
    return tensor._replace(shape=tuple(changes.get(size, size) for size in tensor.shape))


def _stand_in(parameter: Parameter, operand: Any) -> Any:
    """For a tensor, an array with its shape and no memory."""
    if not isinstance(operand, _Tensor):
        return parameter.accept(operand)
    strides = parameter.strides and strides_at(parameter.strides, operand.shape)
    if not parameter.admits(operand.shape) or (strides and overlaps_itself(operand.shape, strides)):
        raise ValueError
    return np.broadcast_to(np.zeros((), parameter.element.dtype), operand.shape)
