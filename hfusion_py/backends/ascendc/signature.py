"""An operator is a signature and its variants. A variant is a function, and a guard on the call.

Guards and bindings are Python expressions over the parameters' names; see `expressions.py`.
"""

import inspect
import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue

from hfusion_py.analysis.control import GRID_ARGUMENTS, is_kernel
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import element_of, is_memref, is_shaped
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.passes.modules import find_entry
from hfusion_py.runtime.grid import own_arguments

REQUIRED = inspect.Parameter.empty
UNBOUND = "None"
"""The expression for an argument that the function does not use, and that no call gives."""
_NUMBERS = "bool", "int", "float"
"""Each can hold those before it."""


class Parameter(NamedTuple):
    name: str
    type: str
    """As in a torch schema: `Tensor`, `float`, `int`, `bool` or `str`, then `[]`, then `?`."""
    default: Any = REQUIRED
    keyword_only: bool = False
    dense: bool = False
    """Whether a tensor that is not contiguous is refused, where it would be copied."""


class Result(NamedTuple):
    name: str
    type: str = "Tensor"


class Signature(NamedTuple):
    name: str
    parameters: Sequence[Parameter]
    results: Sequence[Result]
    passed: Sequence[tuple[int, str]] = ()
    """Written inputs that the function also returns, such as `xs[1]`, each with its place."""


class Variant(NamedTuple):
    """It takes the calls that fit its guard, and its function's types and size checks."""

    module: ModuleOp
    arguments: Sequence[str]
    """For each argument of the function: `x` or `xs[1]`, or for a scalar any expression."""
    guard: Sequence[str] = ()
    lengths: Sequence[int] = ()
    """For each `Tensor[]` result, how many of the function's results it takes."""
    example: Mapping[str, Any] | None = None
    """A call for the project's test, by parameter. A shape stands for a tensor, if given."""
    unsigned: Collection[int] = ()
    """Which signless tensors are unsigned, counting the arguments and then the results."""
    entry: str | None = None
    """The function, if the module has several."""


def results_of(function: FuncOp) -> dict[SSAValue, int]:
    """What the function returns, with its place. The caller already has a memref argument."""
    end, places = function.body.block.last_op, dict[SSAValue, int]()
    for number, value in enumerate(end.operands if end else ()):
        if not (is_memref(value.type) and value in function.args):
            places.setdefault(value, number)
    return places


def returned_by(function: FuncOp) -> list[SSAValue]:
    """The values of `results_of`. Only a scalar counts each time that it is returned."""
    end, places = function.body.block.last_op, results_of(function)
    operands = enumerate(end.operands if end else ())
    return [x for number, x in operands if not is_shaped(x.type) or places.get(x) == number]


def operator_of(
    functions: Sequence[FuncOp], name: str | None = None
) -> tuple[Signature, list[Variant]]:
    """The operator whose variants are these functions, which must have the same argument names."""
    if len(functions) > 1 and (kernel := next(filter(is_kernel, functions), None)):
        raise error_at(kernel, "a Triton kernel is an operator of its own, and cannot be a variant")
    if is_kernel(functions[0]):
        return _grid_operator(functions[0], name)
    first, names = functions[0], [_argument_names(function) for function in functions]
    for function, own in zip(functions, names, strict=True):
        if set(own) != set(names[0]):
            message = (
                f"this function takes ({', '.join(own)}), and the first ({', '.join(names[0])})"
            )
            raise error_at(function, message, "an operator's variants have the same argument names")
        if len(returned_by(function)) != len(returned_by(first)):
            counts = len(returned_by(function)), len(returned_by(first))
            raise error_at(
                function, "this function has {} result(s), and the first {}".format(*counts)
            )
    arguments = [dict(zip(_argument_names(f), f.args, strict=True)) for f in functions]
    parameters = {x: _common_type(x, functions, [own[x] for own in arguments]) for x in names[0]}
    results = []
    for values in zip(*map(returned_by, functions), strict=True):
        hint = values[0].name_hint if is_shaped(values[0].type) else None
        label = hint or f"out{results_of(first)[values[0]]}"
        results.append(Result(label, _common_type(f"the result {label}", functions, values)))
    variants, taken = [], set()
    for function, args in zip(functions, arguments, strict=True):
        kinds = {label: _type_of(value.type) for label, value in args.items()}
        seen = frozenset((x, args[x].type if is_shaped(args[x].type) else kinds[x]) for x in args)
        if seen in taken:
            message = "an earlier function already takes the calls that this one does"
            raise error_at(function, message)
        taken.add(seen)
        # A number that another variant takes in a wider type must be exact in this one.
        guard = [f"{x} == {kind}({x})" for x, kind in kinds.items() if kind != parameters[x]]
        variants.append(Variant(module_of(function), [*args], guard, entry=function.sym_name.data))
    listed = [Parameter(*pair) for pair in parameters.items()]
    return Signature(name or first.sym_name.data, listed, results), in_order(variants)


def _grid_operator(function: FuncOp, name: str | None) -> tuple[Signature, list[Variant]]:
    """A Triton kernel takes its own arguments, and then the sizes of its grid."""
    names, own = _argument_names(function), own_arguments(function)
    x, y, z = grid = [identifier(f"grid_{axis}", names) for axis in "xyz"]
    parameters = [Parameter(names[n], _type_of(function.args[n].type), dense=True) for n in own]
    parameters += [Parameter(x, "int"), Parameter(y, "int", 1), Parameter(z, "int", 1)]
    given = [text if n in own else UNBOUND for n, text in enumerate(names[:-GRID_ARGUMENTS])]
    guard = [f"0 <= {size} < {2**31}" for size in (*grid, f"{y} * {z}")]
    variant = Variant(module_of(function), [*given, *grid, *[UNBOUND] * 3], guard)
    return Signature(name or function.sym_name.data, parameters, []), [variant]


def module_of(function: FuncOp) -> ModuleOp:
    module = function.parent_op()
    assert isinstance(module, ModuleOp)
    return module


def in_order(variants: Sequence[Variant]) -> list[Variant]:
    """Of two variants that take a call, the more special one is meant, so it must come first."""
    groups: dict[str, list[Variant]] = {}
    for variant in variants:
        arguments = find_entry(variant.module, variant.entry).args
        types = [argument.type for argument in arguments if is_shaped(argument.type)]
        groups.setdefault(" ".join(map(str, types)), []).append(variant)
    ordered = (groups[types] for types in sorted(groups, key=lambda types: types.count("?")))
    return [one for group in ordered for one in sorted(group, key=lambda one: -len(one.guard))]


def widest(types: Sequence[str]) -> str | None:
    """The type that holds values of all these, if one does."""
    for chain in _NUMBERS, ("int[]", "float[]"), ("str",), ("Tensor",):
        if {*types} <= {*chain}:
            return max(types, key=chain.index)
    return None


def identifier(text: str, taken: Sequence[str] = ()) -> str:
    """The nearest name that Python and torch's schemas accept, and that is not taken."""
    stem = re.sub(r"^(?=\d|$)", "arg", re.sub(r"\W", "_", text[:48], flags=re.ASCII))
    name, number = stem, 0
    while keyword.iskeyword(name) or name in taken:
        name, number = f"{stem}{number}", number + 1
    return name


def _argument_names(function: FuncOp) -> list[str]:
    names: list[str] = []
    for argument in function.args:
        names.append(identifier(argument.name_hint or f"arg{argument.index}", names))
    return names


def _type_of(type: Attribute) -> str:
    if is_shaped(type):
        return "Tensor"
    element = element_of(type)
    return "float" if element.is_float else "bool" if element.is_bool else "int"


def _common_type(label: str, functions: Sequence[FuncOp], values: Sequence[SSAValue]) -> str:
    if type := widest([_type_of(value.type) for value in values]):
        return type
    raise error_at(functions[-1], f"{label} is a tensor in one variant and a number in another")
