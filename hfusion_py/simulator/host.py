"""An operator's `op_host/`, built with host/driver.h, and the questions that it answers."""

import re
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hfusion_py.errors import HFusionError, decode_text
from hfusion_py.simulator import diagnostics, dtypes
from hfusion_py.simulator.builder import Builder
from hfusion_py.simulator.compiler import INCLUDE_DIR
from hfusion_py.simulator.headers import HOST
from hfusion_py.simulator.tiling import Field, Structs

_LOG_LINES = 12
_INVALID_KEY = 2**64 - 1
_ITEMS = {"Int": np.int64, "Float": np.float32, "Bool": np.bool_}


class Presence(IntEnum):
    UNSTATED = 0
    OPTIONAL = 1
    REQUIRED = 2
    DYNAMIC = 3
    VIRTUAL = 4


class Port(NamedTuple):
    """An input or output of an OpDef."""

    name: str
    presence: int
    types: list[int]
    """One for each combination that the operator takes, unless `any_type`."""
    any_type: bool
    formats: list[int]
    any_format: bool
    type_from: str
    shape_from: str
    is_read: bool
    """Whether the host sees its values."""
    keeps_strides: bool
    computes_shape: bool
    initial: list[float]


class Attribute(NamedTuple):
    name: str
    kind: str
    """As OpDef spells it: `Int`, `ListFloat`, `String`."""
    presence: int
    default: Any


class Definition(NamedTuple):
    """An OpDef, with what its config for the target changes."""

    name: str
    inputs: list[Port]
    outputs: list[Port]
    attributes: list[Attribute]
    targets: list[str]
    file: str
    entry: str
    launches_empty: bool


class Tensor(NamedTuple):
    """As the host sees it."""

    type: str
    format: str
    shape: tuple[int, ...]
    data: NDArray[Any] | None = None


class Call(NamedTuple):
    operator: Definition
    inputs: Sequence[Sequence[Tensor]]
    """Of each port: none if it is absent, and any number if it is dynamic."""
    outputs: Sequence[Sequence[Tensor]]
    attributes: Sequence[Any]


class Inferred(NamedTuple):
    type: str
    shape: tuple[int, ...]
    has_shape: bool
    """False if the host did not set it."""


class Plan(NamedTuple):
    key: int
    blocks: int
    workspace_bytes: int
    reserved_bytes: int
    """What CANN keeps for itself at the start of the workspace."""
    data: bytes


class Host:
    def __init__(
        self,
        builder: Builder,
        files: Sequence[Path],
        sources_of: Callable[[set[Path]], list[Path]] | None = None,
    ) -> None:
        """`sources_of` gives further files to build, from the headers that `files` include."""
        self._builder = replace(builder, side=HOST)
        self._units = self._builder.preprocess(INCLUDE_DIR / "host/driver.h", *files)
        included = re.findall(r'^# 1 "(.+)" 1$', "".join(self._units), re.MULTILINE)
        if more := sources_of and sources_of({Path(name).resolve() for name in included}):
            self._units += self._builder.preprocess(*more)
        self._executable = self._builder.link(self._units)
        operators, fields, registered = self._ask("describe", builder.target)
        self.structs = Structs([Field(*field) for field in fields], dict(registered))
        self.operators = [
            Definition(
                name,
                [Port(*port) for port in inputs],
                [Port(*port) for port in outputs],
                [
                    Attribute(n, k, p, _text(d) if k == "String" and d else d)
                    for n, k, p, d in attributes
                ],
                *rest,
            )
            for name, inputs, outputs, attributes, *rest in operators
        ]

    def infer(self, call: Call) -> list[Inferred]:
        """For each output. What the host leaves alone stays as `call` has it."""
        return [
            Inferred(dtypes.TYPE_NAMES.get(number, "DT_UNDEFINED"), tuple(shape), has_shape)
            for number, shape, has_shape in self._ask_about("infer", call)
        ]

    def tile(self, call: Call) -> Plan:
        answer = self._ask_about("tile", call)
        if answer is None:
            hint = "register one with AICore().SetTiling or IMPL_OP_OPTILING"
            raise HFusionError(f"{call.operator.name} has no tiling function", hint=hint)
        key, blocks, workspace, reserved, data = answer
        return Plan(key, blocks, workspace, reserved, data.encode("latin-1"))

    def _ask_about(self, request: str, call: Call) -> Any:
        with tempfile.NamedTemporaryFile(prefix="hfusion-") as file:
            file.writelines(_packed(call))
            file.flush()
            return self._ask(request, call.operator.name, file.name)

    def _ask(self, *words: str) -> Any:
        """What the host prints is passed on, or if it fails, goes into the error."""
        if not self._executable.exists:
            self._executable = self._builder.link(self._units)
        with tempfile.TemporaryFile() as output:
            status, events = self._executable.events(words, {}, output)
            output.seek(0)
            printed = decode_text(output.read())
        answer = [event["answer"] for event in events if "answer" in event]
        has_bad_key = words[0] == "tile" and answer and answer[0] and answer[0][0] == _INVALID_KEY
        if answer and not has_bad_key:
            print(printed, end="", file=sys.stdout)
            return answer[0]
        entered = [event["entered"] for event in events if "entered" in event]
        who = f"{entered[-1]} of {words[1]}" if entered else "the host code"
        logged = [event["log"] for event in events if "log" in event]
        message = f"{who} {'chose an invalid tiling key' if answer else 'failed'}"
        location = None
        try:
            self._executable.outcome(status, events, who)
        except HFusionError as death:
            message, location = death.message, death.location
        places = ((_text(file), line) for file, line, _ in logged)
        location = location or next(
            (diagnostics.locate(*place) for place in places if diagnostics.is_users(place[0])), None
        )
        log = [*printed.splitlines(), *(_text(line).rstrip() for _, _, line in logged)]
        log = list(dict.fromkeys(filter(None, log)))[-_LOG_LINES:]
        raise HFusionError(
            message + ":" * bool(log) + "".join(f"\n  {line}" for line in log), location
        )


def _text(answered: str) -> str:
    """The driver sends a string's bytes, one to a character."""
    return decode_text(answered.encode("latin-1"))


def _packed(call: Call) -> Iterator[bytes]:
    """For `CallReader` of host/driver.h."""
    for ports in call.inputs, call.outputs:
        yield _words(len(ports))
        for tensors in ports:
            yield _words(len(tensors))
            for one in tensors:
                numbers = dtypes.NUMBERS[one.type], dtypes.NUMBERS[one.format]
                yield _words(*numbers, len(one.shape), *one.shape, one.data is not None)
                yield b"" if one.data is None else _blob(one.data.tobytes())
    yield _words(len(call.attributes))
    for attribute, value in zip(call.operator.attributes, call.attributes, strict=True):
        yield _words(attribute.kind.count("List")) + _value(attribute.kind, value)


def _value(kind: str, value: Any) -> bytes:
    if kind == "String":
        return _blob(value.encode(errors="surrogateescape"))
    if kind == "ListListInt":
        return _words(len(value)) + b"".join(_value("ListInt", row) for row in value)
    length = _words(len(value)) if kind.startswith("List") else b""
    with np.errstate(over="ignore"):
        return length + _blob(np.array(value, _ITEMS[kind.removeprefix("List")]).tobytes())


def _words(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def _blob(data: bytes) -> bytes:
    return _words(len(data)) + data + bytes(8 - len(data) % 8)
