"""`hfusion sim`."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from os.path import lexists
from pathlib import Path
from typing import Any

import numpy as np

from hfusion_py.cli.command_line import UsageError, blaming_usage
from hfusion_py.cli.terminal import Terminal
from hfusion_py.errors import HFusionError
from hfusion_py.simulator.builder import DEFAULT_TARGET, Builder
from hfusion_py.simulator.compiler import arch_of
from hfusion_py.simulator.diagnostics import read_source
from hfusion_py.simulator.dtypes import NUMBERS, TYPES
from hfusion_py.simulator.host import Definition, Port, Presence
from hfusion_py.simulator.operators import load_operator
from hfusion_py.simulator.program import build_program

_TRUTH = {"true": True, "false": False}


def execute(options: Namespace, terminal: Terminal) -> bool:
    with blaming_usage():
        arch_of(options.target or DEFAULT_TARGET)
    terminal.reader = read_source
    pairs = (define.partition("=") for define in options.defines)
    defines = {name: value if equals else 1 for name, equals, value in pairs}
    if Path(options.files[0]).is_dir():
        _run_operator(options, defines, terminal)
        return True
    if options.inputs or options.output or options.name:
        raise UsageError(
            f"-i, -o and --name are for an operator, and {options.files[0]} is no folder"
        )
    builder = Builder(options.target or DEFAULT_TARGET, options.include_dirs, defines)
    with terminal.progress("compiling"):
        program = build_program(builder, list(map(Path, options.files)))
    outcome = program.run(options.words, strict=options.strict, profile=options.profile)
    if outcome.profile:
        terminal.print(str(outcome.profile))
    if outcome.status:
        raise HFusionError(f"the program ended with status {outcome.status}")
    return True


def _run_operator(options: Namespace, defines: dict[str, Any], terminal: Terminal) -> None:
    # A whole program does not pay for these.
    from hfusion_py.cli.array_files import is_npy, write_arrays

    if options.words:
        raise UsageError("an operator has no main to take the words after --")
    with terminal.progress("compiling"):
        operator = load_operator(
            options.files[0],
            name=options.name,
            target=options.target,
            include_dirs=options.include_dirs,
            defines=defines,
            strict=options.strict,
        )
    ports = operator.definition.outputs
    given = dict(_arguments(operator.definition, options.inputs))
    inputs = {port.name for port in operator.definition.inputs}
    out = {p.name: given.pop(p.name) for p in ports if p.name in given.keys() - inputs}
    is_single = len(ports) == 1 and ports[0].presence != Presence.DYNAMIC
    if options.output and is_npy(Path(options.output)) and not is_single:
        raise UsageError("an .npy file holds one array", hint="give -o an .npz file")
    outputs, profile = operator.run((), given, out, options.profile)
    named = [
        (port.name + f"[{n}]" * isinstance(own, list), one)
        for port, own in zip(ports, outputs, strict=True)
        for n, one in enumerate(own if isinstance(own, list) else [own])
    ]
    if options.output:
        write_arrays(Path(options.output), {f"out{n}": one for n, (_, one) in enumerate(named)})
    for name, array in [] if options.output else named:
        values = np.array2string(array, threshold=16, edgeitems=3)
        terminal.print(f"{name}: {array.dtype}{list(array.shape)}\n{values}")
    if profile:
        terminal.print(str(profile))


def _arguments(operator: Definition, words: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Each word is `NAME=VALUE`, an `.npz` file of named arrays, or the next input."""
    ports = {port.name: port for port in [*operator.outputs, *operator.inputs]}
    kinds = {attribute.name: attribute.kind for attribute in operator.attributes}
    pairs = [
        word.split("=", 1) if re.match(r"\w+=", word) and not lexists(word) else ["", word]
        for word in words
    ]
    seen = [name for name, _ in pairs if name]
    free = [port.name for port in operator.inputs if port.name not in seen]
    for name, text in pairs:
        value = _attribute(name, kinds[name], text) if name in kinds else _tensor(text)
        if isinstance(value, dict) and not name:
            seen += value
            free = [one for one in free if one not in value]
            yield from ((key, _as_listed(one, ports.get(key))) for key, one in value.items())
            continue
        if not name and not free:
            raise HFusionError(f"{operator.name} has no input left for {text}")
        name = name or free.pop(0)
        if name in ports and ports[name].presence == Presence.DYNAMIC:
            members = value.values() if isinstance(value, dict) else [value]
            yield name, [_as_listed(one, ports[name]) for one in members]
        else:
            yield name, _as_listed(value, ports.get(name))
    for name in seen:
        if seen.count(name) > 1:
            raise HFusionError(f"'{name}' is given twice")


def _tensor(text: str) -> Any:
    from hfusion_py.cli.array_files import read_arrays

    try:
        return [_number(one) for one in _items(text)] if "," in text else _number(text)
    except ValueError:
        return read_arrays(text)


def _as_listed(value: Any, port: Port | None) -> Any:
    """An `.npy` file holds bf16 as bits."""
    if port and isinstance(value, np.ndarray) and NUMBERS["DT_BF16"] in port.types:
        is_raw = value.dtype == "V2"
        if is_raw or (value.dtype == np.uint16 and NUMBERS["DT_UINT16"] not in port.types):
            return value.view(TYPES["DT_BF16"].dtype)
    return value


def _attribute(name: str, kind: str, text: str) -> Any:
    """A list is `1,2,3`, and a list of lists `[1,2],[3]`."""
    if kind == "ListListInt":
        return [_attribute(name, "ListInt", row) for row in re.findall(r"\[([^][]*)\]", text)]
    try:
        if kind.startswith("List"):
            return [_number(item) for item in _items(text)]
        return text if kind == "String" else _number(text)
    except ValueError:
        raise HFusionError(f"'{name}' takes numbers, not '{text}'") from None


def _items(text: str) -> list[str]:
    return [item for item in text.strip("[] ").split(",") if item.strip()]


def _number(text: str) -> Any:
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    return int(text) if re.fullmatch(r"\s*[-+]?\d+\s*", text) else float(text)
