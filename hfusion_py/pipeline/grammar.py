"""Reads a pipeline that is more than a list of names."""

from functools import cache

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from hfusion_py.errors import HFusionError, did_you_mean

NamedPass = tuple[str, dict[str, str]]
"""A pass's name and options."""

# Every pass of ours visits each function, so it runs the same under any of these.
_ANCHORS = ("builtin.module", "func.func", "any")


@v_args(inline=True)
class _Flatten(Transformer[Token, list[NamedPass]]):
    def pipeline(self, *entries: list[NamedPass]) -> list[NamedPass]:
        return [step for entry in entries for step in entry]

    def nest(self, anchor: str, steps: list[NamedPass]) -> list[NamedPass]:
        if anchor not in _ANCHORS:
            hint = did_you_mean(anchor, _ANCHORS) or "options go in braces: pass{option=value}"
            raise HFusionError(f"passes cannot be nested under '{anchor}'", hint=hint)
        return steps

    def step(self, name: str, *options: tuple[str, str]) -> list[NamedPass]:
        if len(dict(options)) != len(options):
            raise HFusionError(f"'{name}' is given the same option twice")
        return [(str(name), dict(options))]

    def option(self, name: str, *values: str) -> tuple[str, str]:
        text = ",".join(value.strip("\"'") for value in values) if values else "true"
        return name.replace("_", "-"), text


@cache
def _parser() -> Lark:
    return Lark.open(
        "pipeline.lark", rel_to=__file__, start="pipeline", parser="lalr", transformer=_Flatten()
    )


def parse_steps(text: str) -> list[NamedPass]:
    try:
        steps = _parser().parse(text)
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        rest = text[error.pos_in_stream or 0 :][:30]
        raise HFusionError(
            "the pipeline ends too soon" if at_end else f"cannot read the pipeline at '{rest}'",
            hint="write a,b{x=1 y=2} or builtin.module(func.func(a,b{x=1 y=2}))",
        ) from None
    assert isinstance(steps, list)
    return steps
