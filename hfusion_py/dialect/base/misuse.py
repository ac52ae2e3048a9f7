"""Says what is wrong with the arguments of an op's constructor, once it has failed."""

from collections.abc import Callable, Iterator, Sequence
from inspect import signature
from typing import Any, get_args, get_origin

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.errors import HFusionError


def explained(
    error: Exception, op_class: Any, args: Sequence[Any], options: dict[str, Any]
) -> Exception:
    """An error that names the wrong argument; or `error` itself, if none is to blame."""
    if isinstance(error, Invalid):
        return HFusionError(f"{op_class.name}: {error}", hint=error.hint)
    for name, wrong, wanted in _wrong_operands(op_class.__init__, (None, *args), options):
        message = f"{op_class.name} takes {wanted} as '{name}', not {_described(wrong)}"
        return HFusionError(message, hint=_hint(wrong, wanted))
    return error


def _wrong_operands(
    construct: Callable[..., None], args: Sequence[Any], options: dict[str, Any]
) -> Iterator[tuple[str, object, str]]:
    """The name, the value and what it should be, by the constructor's annotations."""
    bound = signature(construct, eval_str=True).bind(*args, **options)
    for name, given in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        is_list = get_origin(parameter.annotation) is Sequence
        entry = get_args(parameter.annotation)[0] if is_list else parameter.annotation
        kinds = get_args(entry) or (entry,)
        if SSAValue not in kinds:
            continue
        if is_list and not isinstance(given, Sequence):
            yield name, given, "a list"
        elif is_list or parameter.kind is parameter.VAR_POSITIONAL:
            wanted = "ints and values" if int in kinds else "values"
            yield from ((name, one, wanted) for one in given if not isinstance(one, kinds))
        elif not isinstance(given, kinds):
            yield name, given, "a value"


def _described(given: object) -> str:
    if isinstance(given, Operation):
        return f"the op {given.name}"
    return (
        "one value" if isinstance(given, SSAValue) else f"the {type(given).__name__} {given!s:.40}"
    )


def _hint(given: object, wanted: str) -> str:
    if wanted == "a list":
        return "put it in brackets"
    if isinstance(given, Operation):
        return "give its result, op.results[0]"
    return "insert an arith.ConstantOp.of(number, type), and give its result, op.results[0]"
