"""Matches what `-i` and `--size` give to the arguments of a function."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os.path import lexists

import numpy as np

from hfusion_py.cli.array_files import from_bits, read_arrays
from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.arguments import Parameter

_OUTPUT = r"out\d+"
_TRUTH = {"true": True, "false": False}


class Arguments:
    def __init__(self, function: str, parameters: Sequence[Parameter]) -> None:
        self._function, self._parameters = function, parameters
        self._numbers = {
            f"{prefix}{n}": n for prefix in ("", "arg", "in") for n in range(len(parameters))
        } | {p.name: n for n, p in enumerate(parameters) if p.name}
        self.given: dict[int, Array] = {}
        self.shapes: dict[int, tuple[int, ...]] = {}

    def take(self, words: Sequence[str]) -> None:
        """Reads the words of `-i`. Named inputs may be a subset; positional ones may not."""
        named = [word for word in words if re.match(r"%?[\w$.]+=", word) and not lexists(word)]
        for word in named:
            name, _, text = word.partition("=")
            self._give(self._number_of(name), _read(text), text)
        in_order = [(word, _read(word)) for word in words if word not in named]
        plain = [(word, value) for word, value in in_order if not isinstance(value, dict)]
        for word, archive in in_order:
            if isinstance(archive, dict):
                self._take_archive(archive, word)
        free = [number for number in range(len(self._parameters)) if number not in self.given]
        if len(plain) > len(free):
            count, got = len(self._parameters), len(self.given) + len(plain)
            message = f"@{self._function} takes {count} argument(s), but got {got}"
            raise HFusionError(message, hint=self._signature())
        for number, (word, value) in zip(free, plain, strict=False):
            self._give(number, value, word)
        if in_order and len(plain) < len(free):
            hint = f"{self._signature()}; give some as NAME=FILE or NAME=NUMBER to draw the others"
            raise self._parameters[free[len(plain)]].error("is missing", hint)

    def _take_archive(self, archive: dict[str, Array], word: str) -> None:
        """Keys are argument names, except in a file from `run -o`, where `in1` is a position."""
        outputs = {key for key in archive if re.fullmatch(_OUTPUT, key)}
        positions = {f"in{n}" for n in range(len(self._parameters))}
        by_position = bool(outputs) and archive.keys() - outputs == positions
        for key, array in archive.items():
            if key in outputs and (by_position or key not in self._numbers):
                continue
            # numpy.savez calls the arrays that it is given in order arr_0, arr_1, ...
            positional = by_position or (key.startswith("arr_") and key not in self._numbers)
            name = re.sub("^(in|arr_)", "", key) if positional else key
            self._give(self._number_of(name, f" (a key in {word})"), array, f"'{key}' in {word}")

    def shape(self, name: str, shape: tuple[int, ...]) -> None:
        number = self._number_of(name)
        parameter = self._parameters[number]
        if number in self.given or number in self.shapes:
            raise parameter.error("already has a shape, so --size cannot give it one")
        if not parameter.admits(shape):
            raise parameter.error(f"cannot have the shape {shape}: its type is {parameter.type}")
        self.shapes[number] = shape

    def _number_of(self, name: str, origin: str = "") -> int:
        if name.removeprefix("%") not in self._numbers:
            hint = did_you_mean(name, [p.name for p in self._parameters if p.name], cutoff=0.8)
            message = f"@{self._function} has no argument '{name}'{origin}"
            raise HFusionError(message, hint=hint or self._signature())
        return self._numbers[name.removeprefix("%")]

    def _signature(self) -> str:
        listed = []
        for number, parameter in enumerate(self._parameters):
            names = dict.fromkeys((f"in{number}", parameter.name))
            own = [name for name in names if name and self._numbers[name] == number]
            listed.append(f"{' or '.join(own) or number}: {parameter.type}")
        return f"its arguments are ({', '.join(listed)})"

    def _give(self, number: int, value: object, origin: str) -> None:
        parameter = self._parameters[number]
        if number in self.given:
            raise parameter.error("is given twice")
        if isinstance(value, dict):
            value = {k: v for k, v in value.items() if not re.fullmatch(_OUTPUT, k)}
            if len(value) != 1:
                raise parameter.error(f"needs one array, and {origin} holds {len(value)}")
            (value,) = value.values()
        if isinstance(value, np.ndarray):
            value = from_bits(value, parameter.element)
            if parameter.is_scalar and value.shape == () and value.dtype.kind in "bif":
                value = value[()]  # numpy saves a Python number in the widest type.
        elif parameter.shape == ():  # A number will do for a tensor of rank 0 too.
            value = replace(parameter, is_scalar=True).accept(
                _for_element(value, origin, parameter)
            )
        else:
            raise parameter.error(f"is a {parameter.type}, so it needs an .npy file, not {origin}")
        try:
            self.given[number] = parameter.accept(value)
        except HFusionError as error:
            raise HFusionError(f"{error.message} (from {origin})", hint=error.hint) from None


def _for_element(number: object, word: str, parameter: Parameter) -> object:
    """For a float, `-0` keeps its sign, and hexadecimal gives the bits, as in MLIR."""
    element = parameter.element
    if not element.is_float or not isinstance(number, int):
        return number
    if "x" not in word.lower():
        return -0.0 if number == 0 and word.startswith("-") else number
    if not 0 <= number < 1 << element.bits:
        raise parameter.error(f"is {word}, which is not a bit pattern of {element}")
    return np.array(number, element.unsigned_dtype).view(element.dtype)


def _read(word: str) -> object:
    if word.lower() in _TRUTH:
        return _TRUTH[word.lower()]
    with suppress(ValueError):
        return int(word, 16 if "x" in word.lower() else 10)
    with suppress(ValueError):
        return float(word)
    return read_arrays(word)
