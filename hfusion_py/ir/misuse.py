"""Says what is wrong with the arguments of a public constructor that has failed."""

from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import wraps
from inspect import signature
from typing import Any, get_args, get_origin

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import ops_by_function
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.functions import FUNCTIONS


def function_op(name: str, ins: Sequence[SSAValue], init: SSAValue) -> StructuredOp:
    """The op that applies the function `name` to `ins`, with `init` as its `outs`."""
    try:
        return ops_by_function.function_op(name, ins, init)
    except (KeyError, TypeError):
        near = " or ".join(map(repr, get_close_matches(str(name), FUNCTIONS)))
        hint = (
            f"did you mean {near}?" if near else "docs/reference/functions.md lists the functions"
        )
        raise HFusionError(f"there is no function {name!r}", hint=hint) from None


def explain_misuse(op_class: type[Operation]) -> None:
    """The classes are the compiler's own, so nothing is checked until a constructor fails."""
    construct = op_class.__init__

    @wraps(construct)
    def explained(op: Operation, /, *args: Any, **options: Any) -> None:
        try:
            construct(op, *args, **options)
        except Exception as error:
            if isinstance(error, Invalid) and isinstance(op, StructuredOp):
                raise HFusionError(f"{op.name}: {error}", hint=error.hint) from None
            for name, wrong, wanted in _wrong_operands(construct, (op, *args), options):
                message = f"{op.name} takes {wanted} as '{name}', not {_described(wrong)}"
                raise HFusionError(message, hint=_hint(wrong, wanted)) from None
            raise

    op_class.__init__ = explained  # type: ignore[assignment, method-assign]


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
