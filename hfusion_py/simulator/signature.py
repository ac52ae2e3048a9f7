"""Matches the arguments of a call to an operator's OpDef."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.simulator.dtypes import FORMAT_NAMES, NAME_OF_DTYPE, TYPE_NAMES, TYPES
from hfusion_py.simulator.host import Attribute, Definition, Port, Presence

_MOST_AXES = 25
_LISTED = 12
_NEEDED = (Presence.REQUIRED, Presence.DYNAMIC)
_ZEROS = {"Int": 0, "Float": 0.0, "Bool": False, "String": ""}
_KINDS = {"Int": "an integer", "Float": "a number", "Bool": "true or false", "String": "a string"}


class Layout(NamedTuple):
    type: str
    format: str


def describe(operator: Definition) -> str:
    """As `Scale(x, bias=None, *, by=1.0) -> y`."""
    marks = {Presence.OPTIONAL: "=None", Presence.DYNAMIC: "[]"}
    inputs = [port.name + marks.get(Presence(port.presence), "") for port in operator.inputs]
    attributes = [
        one.name if _is_required(one) else f"{one.name}={_shown(one)}"
        for one in operator.attributes
    ]
    listed = ", ".join([*inputs, *["*"] * bool(attributes), *attributes])
    return f"{operator.name}({listed}) -> {', '.join(p.name for p in operator.outputs) or 'None'}"


def bind(
    operator: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[list[Any]], list[Any]]:
    """The tensors of each input, and the value of each attribute."""
    names = [one.name for group in (operator.inputs, operator.attributes) for one in group]
    hint = f"it is {describe(operator)}"
    if len(args) > len(operator.inputs):
        message = f"{operator.name} takes {len(operator.inputs)} input(s), not {len(args)}"
        raise HFusionError(message, hint=hint)
    given = dict(zip(names, args, strict=False))
    for name, value in kwargs.items():
        if name in given:
            raise HFusionError(f"'{name}' is given twice", hint=hint)
        if name not in names:
            message = f"{operator.name} has no input or attribute '{name}'"
            raise HFusionError(message, hint=did_you_mean(name, names) or hint)
        given[name] = value
    needed = [port.name for port in operator.inputs if port.presence in _NEEDED]
    for name in [*needed, *(one.name for one in operator.attributes if _is_required(one))]:
        if given.get(name) is None:
            raise HFusionError(f"{operator.name} needs '{name}'", hint=hint)
    attributes = [
        _default(one)
        if given.get(one.name) is None
        else _checked(one.name, one.kind, given[one.name])
        for one in operator.attributes
    ]
    return [_tensors(port, given.get(port.name)) for port in operator.inputs], attributes


def bind_outputs(
    operator: Definition, out: Any, inputs: Sequence[list[Any]]
) -> list[list[NDArray[Any]]]:
    """The arrays that `out` gives for each output: one, a tuple in order, or a dict by name.

    An output with the name of an input is that input, updated in place.
    """
    names = [port.name for port in operator.outputs]
    if not isinstance(out, Mapping):
        is_one = isinstance(out, np.ndarray) or (
            isinstance(out, list) and [p.presence for p in operator.outputs] == [Presence.DYNAMIC]
        )
        values = [None] * len(names) if out is None else [out] if is_one else out
        if not isinstance(values, list | tuple) or len(values) != len(names):
            raise HFusionError(f"out= takes an array or None for each of {', '.join(names)}")
        out = dict(zip(names, values, strict=True))
    for name in out.keys() - set(names):
        raise HFusionError(
            f"{operator.name} has no output '{name}'", hint=did_you_mean(name, names)
        )
    outputs = [_tensors(port, out.get(port.name)) for port in operator.outputs]
    for port, own in zip(operator.inputs, inputs, strict=True):
        if port.name in names and own:
            number = names.index(port.name)
            if outputs[number] and list(map(id, outputs[number])) != list(map(id, own)):
                raise HFusionError(f"'{port.name}' is updated in place, so out= cannot give it")
            outputs[number] = own
    for name, arrays in zip(names, outputs, strict=True):
        if not all(isinstance(one, np.ndarray) and one.flags.writeable for one in arrays):
            raise HFusionError(f"the output '{name}' must be an array that can be written")
    return outputs


def _is_required(attribute: Attribute) -> bool:
    is_unstated = attribute.presence == Presence.UNSTATED
    return attribute.presence == Presence.REQUIRED or (is_unstated and attribute.default is None)


def _default(attribute: Attribute) -> Any:
    return _ZEROS.get(attribute.kind, []) if attribute.default is None else attribute.default


def _shown(attribute: Attribute) -> str:
    default = _default(attribute)
    return str(np.float32(default)) if attribute.kind == "Float" else repr(default)


def _checked(name: str, kind: str, value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if kind.startswith("List"):
        if not isinstance(value, list | tuple | range):
            raise HFusionError(f"'{name}' takes a list, not {value!r}")
        return [_checked(name, kind.removeprefix("List"), item) for item in value]
    fits = {
        "Int": isinstance(value, int) and -(2**63) <= value < 2**63,
        "Float": isinstance(value, numbers.Real),
        "Bool": isinstance(value, int) and value in (0, 1),
        "String": isinstance(value, str),
    }
    if not fits[kind]:
        raise HFusionError(f"'{name}' takes {_KINDS[kind]}, not {value!r}")
    return value


def _tensors(port: Port, value: Any) -> list[Any]:
    """Python's numbers and lists stay as they are, until the OpDef has given them a type."""
    if value is None:
        return []
    if port.presence == Presence.DYNAMIC and not isinstance(value, list | tuple):
        raise HFusionError(f"'{port.name}' takes a list of arrays")
    values = list(value) if port.presence == Presence.DYNAMIC else [value]
    for one in values:
        is_plain = isinstance(one, int | float) or (
            isinstance(one, list | tuple) and all(isinstance(n, numbers.Real) for n in one)
        )
        if not is_plain and not isinstance(one, np.ndarray | np.generic):
            raise HFusionError(f"'{port.name}' is a {type(one).__name__}, not a numpy array")
        if np.ndim(one) > _MOST_AXES:
            raise HFusionError(f"'{port.name}' has more than {_MOST_AXES} axes")
    return [np.asarray(one) if isinstance(one, np.generic) else one for one in values]


def as_arrays(
    operator: Definition, inputs: Sequence[Sequence[Any]], outputs: Sequence[Sequence[Any]]
) -> list[list[NDArray[Any]]]:
    """Gives Python's numbers and lists the types that the OpDef has for them."""
    layouts = choose_layouts(operator, [*inputs, *outputs])[0]
    with np.errstate(over="ignore"):
        return [
            [
                one if isinstance(one, np.ndarray) else np.array(one, TYPES[layout.type].dtype)
                for one in own
            ]
            for own, layout in zip(inputs, layouts, strict=False)
        ]


def choose_layouts(operator: Definition, given: Sequence[Sequence[Any]]) -> list[list[Layout]]:
    """The combinations of the OpDef that fit, best first. `given` is by input, and then by output.

    The best has the ND format, and outputs of the first input's type.
    """
    ports, count = [*operator.inputs, *operator.outputs], len(operator.inputs)
    arrays = (one for values in given for one in values if isinstance(one, np.ndarray))
    first = next((_type_of(one) for one in arrays), None)
    found = []
    for options in _combinations(ports):
        chosen: list[Layout] = []
        for number, (port, values) in enumerate(zip(ports, given, strict=True)):
            types, format = options[number]
            followed = [
                one.type for p, one in zip(ports, chosen, strict=False) if p.name == port.type_from
            ]
            fitting = [t for t in followed[:1] or types if all(_fits(one, t) for one in values)]
            if not (fitting := [t for t in fitting if t in TYPES or number < count]):
                break
            chosen.append(Layout(first if first in fitting else fitting[0], format))
        else:
            found.append(chosen)
    if not found:
        raise _mismatch(operator, ports, given)
    return sorted(
        found,
        key=lambda layouts: (
            sum(one.format != "FORMAT_ND" for one in layouts),
            sum(one.type != (first or layouts[0].type) for one in layouts[count:]),
        ),
    )


def _combinations(ports: Sequence[Port]) -> Iterator[list[tuple[list[str], str]]]:
    """For each, the types that each port may have, and its format."""
    for column in range(max([1, *(len(port.types) for port in ports if not port.any_type)])):
        options = []
        for port in ports:
            types = (
                port.types if port.any_type else port.types[column : column + 1] or port.types[-1:]
            )
            formats = port.formats if port.any_format else port.formats[column : column + 1]
            names = [FORMAT_NAMES.get(number, "FORMAT_ND") for number in formats]
            format = "FORMAT_ND" if "FORMAT_ND" in names or not names else names[0]
            options.append(([TYPE_NAMES[number] for number in types] or list(TYPES), format))
        yield options


def _type_of(array: NDArray[Any]) -> str | None:
    return NAME_OF_DTYPE.get(
        array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
    )


def _fits(value: Any, type_name: str) -> bool:
    if isinstance(value, np.ndarray):
        return _type_of(value) == type_name
    if type_name not in TYPES:
        return False
    dtype, items = TYPES[type_name].dtype, value if isinstance(value, list | tuple) else [value]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return all(
            isinstance(n, numbers.Integral) and limits.min <= int(n) <= limits.max for n in items
        )
    return dtype.kind != "b" or all(isinstance(n, bool) for n in items)


def _mismatch(
    operator: Definition, ports: Sequence[Port], given: Sequence[Sequence[Any]]
) -> HFusionError:
    def spelt(names: Sequence[str]) -> str:
        return "|".join(str(TYPES[name].dtype) if name in TYPES else name for name in names)

    present = [number for number, values in enumerate(given) if values]
    got = ", ".join(
        f"{ports[n].name}: "
        + "|".join(dict.fromkeys(str(getattr(v, "dtype", type(v).__name__)) for v in given[n]))
        for n in present
    )
    taken = dict.fromkeys(
        f"({', '.join(spelt(options[n][0]) for n in present)})" for options in _combinations(ports)
    )
    listed = ", ".join([*list(taken)[:_LISTED], *["..."] * (len(taken) > _LISTED)])
    return HFusionError(f"{operator.name} does not take ({got})", hint=f"its OpDef lists {listed}")
