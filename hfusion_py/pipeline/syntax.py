"""From the text of a pipeline to its passes."""

import re
from collections.abc import Sequence
from dataclasses import fields
from typing import get_args, get_type_hints

from xdsl.passes import ModulePass

from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.pipeline import vendor
from hfusion_py.pipeline.table import PASSES, PIPELINES

_TRUTH = {"true": True, "True": True, "1": True, "false": False, "False": False, "0": False}
_LARGEST_COUNT = 1 << 30
_TYPO = 0.9
"""How similar an unknown name must be to one of ours to count as a typo of it."""


def parse_pipeline(text: str) -> list[ModulePass]:
    if re.fullmatch(r"[\w,-]*", text):  # Plain names need no parser, which is slow to load.
        return [one for name in text.split(",") if name for one in _passes(name, {})]
    from hfusion_py.pipeline.grammar import parse_steps

    return [one for name, options in parse_steps(text) for one in _passes(name, options)]


def options_of(one: type[ModulePass]) -> dict[str, type]:
    """The type of each option, under the name that a pipeline gives it."""
    hints = get_type_hints(one)
    kinds = {field.name: hints[field.name] for field in fields(one)}
    return {name.replace("_", "-"): (*get_args(kind), kind)[0] for name, kind in kinds.items()}


def _passes(name: str, options: dict[str, str]) -> Sequence[ModulePass]:
    if name not in PASSES and name not in PIPELINES:
        raise _unknown_pass(name)
    ours = options_of(PASSES[name]) if name in PASSES and options else {}
    values = {}
    for option, text in options.items():
        if option in ours:
            values[option.replace("-", "_")] = _value(f"'{option}' of {name}", text, ours[option])
        else:
            _check_vendor_option(name, option, text, list(ours))
    return (PASSES[name](**values),) if name in PASSES else PIPELINES[name].passes


def _value(option: str, text: str, kind: type) -> object:
    if kind is bool:
        if text not in _TRUTH:
            raise HFusionError(f"the option {option} is true or false, not '{text}'")
        return _TRUTH[text]
    if kind is int:
        if not (re.fullmatch(r"\d{1,10}", text) and 1 <= int(text) <= _LARGEST_COUNT):
            raise HFusionError(f"the option {option} is a count from 1 to 2^30, not '{text}'")
        return int(text)
    return text


def _check_vendor_option(name: str, option: str, text: str, ours: list[str]) -> None:
    """Lets an option through only if it asks for what our pass does anyway."""
    theirs = vendor.options_of(name)
    if option not in theirs:
        listed = f"its options are {', '.join(ours)}" if ours else "it has none of its own"
        hint = did_you_mean(option, [*ours, *theirs]) or listed
        raise HFusionError(f"{name} has no option '{option}'", hint=hint)
    done = theirs[option]
    if not done or _TRUTH.get(text, text) != _TRUTH.get(done, done):
        raise HFusionError(
            f"'{option}={text}' is an option of the vendor's {name} that is not supported",
            hint=f"ours always works as with {option}={done}" if done else "leave it out",
        )


def _unknown_pass(name: str) -> HFusionError:
    known = [*PASSES, *PIPELINES]
    see = "hfusion-opt --list-passes shows the passes"
    if name in vendor.PASSES:
        message = f"'{name}' is a pass of the vendor's bishengir-opt that is not supported"
        return HFusionError(message, hint=vendor.INSTEAD.get(name, see))
    if name.startswith(vendor.FAMILIES) and not did_you_mean(name, known, _TYPO):
        family = next(prefix for prefix in vendor.FAMILIES if name.startswith(prefix))
        message = f"'{name}' is not supported: the vendor's {family}* passes have no equal here"
        return HFusionError(message, hint=see)
    return HFusionError(f"there is no pass '{name}'", hint=did_you_mean(name, known) or see)
