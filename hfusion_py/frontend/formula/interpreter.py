"""Runs a parsed formula on the same tracers as a Python function, so both mean the same."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect.names import name_argument
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError, Location, did_you_mean
from hfusion_py.frontend import dialect_functions
from hfusion_py.frontend.declarations import declared_calls
from hfusion_py.frontend.formula.parser import Node, read_formula
from hfusion_py.frontend.jit import Jitted
from hfusion_py.frontend.numpy.recipes import RECIPES
from hfusion_py.frontend.numpy.refusals import unsupported
from hfusion_py.frontend.numpy.scalars import Number
from hfusion_py.frontend.numpy.tracer import HANDLERS, TAKE_LIKE, Tracer
from hfusion_py.frontend.numpy.tracing import ACTIVE, PLACE, trace_module
from hfusion_py.frontend.specs import DTYPES, Spec
from hfusion_py.frontend.trees import is_sequence, leaves
from hfusion_py.frontend.user_code import MISUSE, explained

MAX_INTEGER_BITS = 4096

_UNARY: dict[str, Callable[..., Any]] = {"+": operator.pos, "-": operator.neg, "~": operator.invert}
_BINARY: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "@": operator.matmul,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_TRACEABLE = {
    id(f) for f in (*HANDLERS, *(getattr(np, name) for name in (*RECIPES, "matmul", "vecdot")))
}
_TRACEABLE -= {id(f) for f in (np.ufunc, *TAKE_LIKE)}
_NUMPY: dict[str, Any] = {
    **{name: value for name, value in vars(np).items() if id(value) in _TRACEABLE},
    **DTYPES,
    "pi": math.pi,
    "e": math.e,
    "inf": math.inf,
    "nan": math.nan,
    "newaxis": None,
}
_NAMES: dict[str, Any] = {
    **_NUMPY,
    **{
        name: getattr(dialect_functions, name)
        for name in ("erf", "lgamma", "rsqrt", "cast", "bitcast")
    },
    "np": np,
    "True": True,
    "False": False,
    "None": None,
    "...": ...,
}
_ATTRIBUTES = {name for name in vars(Tracer) if name[0] != "_" and hasattr(np.ndarray, name)}
_INSTEAD = {
    "relu": "write maximum(x, 0)",
    "sigmoid": "write 1 / (1 + exp(-x))",
    "select": "write where(condition, a, b)",
    "ln": "write log(x)",
}


class _Named(NamedTuple):
    name: str
    value: Any


class _Formula:
    """A function that takes a dict of the formula's variables."""

    __name__ = "formula"

    def __init__(self, source: str, filename: str) -> None:
        self.place = Location(filename, 1, 1)
        self.nodes = read_formula(source, filename)
        self.targets: set[int | None] = set()
        """The nodes on the left of an `=`."""
        for node in self.nodes:
            if node.kind == "assignment":
                self._add_targets(node.operands[0] or 0)
        self.names = {node.text: node.place for node in self.nodes[::-1] if node.kind == "name"}
        assigned = {self.nodes[number or 0].text for number in self.targets}
        self.required = self.names.keys() - assigned - _NAMES.keys()

    def _add_targets(self, number: int) -> None:
        node = self.nodes[number]
        parts = node.operands if node.kind == "tuple" else [number]
        for part in (self.nodes[part or 0] for part in parts):
            if part.kind != "name" or part.text in ("True", "False", "None", "..."):
                raise HFusionError("only a name can be assigned to", part.place)
        self.targets |= {number, *parts}

    def __call__(self, variables: Mapping[str, Any]) -> Any:
        run = _Run(variables)
        values: dict[int | None, Any] = {None: None}
        token = PLACE.set(self.place)
        try:
            for number, node in enumerate(self.nodes):
                PLACE.set(node.place)
                operands = [values[operand] for operand in node.operands]
                if number in self.targets:
                    values[number] = node.text or operands
                else:
                    values[number] = getattr(run, f"on_{node.kind}")(node, *operands)
        except (HFusionError, *MISUSE) as error:
            raise explained(error, node.place) from None
        finally:
            PLACE.reset(token)
        return values[len(self.nodes) - 1]


class _Run:
    """One method for each kind of node. Each takes the node and the values of its operands."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = dict(variables)
        self._unused: dict[str, Any] = {}
        self._results: list[Any] = []

    def on_start(self, node: Node, *statements: Any) -> Any:
        """The results are the bare expressions, or failing those the values that nothing uses."""
        results = self._results or leaves(list(self._unused.values()))
        results = [_as_traced(result) for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def on_expression(self, node: Node, value: Any) -> None:
        self._results += leaves(value)

    def on_assignment(self, node: Node, target: str | list[str], value: Any) -> None:
        if isinstance(target, str):
            target, value = [target], [value]
        if not is_sequence(value) or len(value) != len(target):
            raise HFusionError(f"{len(target)} names need as many values")
        for named in (self._variables, self._unused):
            named.update(zip(target, value, strict=True))

    def on_name(self, node: Node) -> Any:
        name = node.text
        self._unused.pop(name, None)
        if name in self._variables:
            return self._variables[name]
        if name in _NAMES:
            return _NAMES[name]
        raise _unknown(name, [*self._variables, *_NAMES])

    def on_number(self, node: Node) -> float:
        text = node.text.lower()
        try:
            is_float = not text.startswith("0x") and ("." in text or "e" in text)
            return float(text) if is_float else _bounded(int(text, 0))
        except ValueError:
            raise HFusionError(f"'{node.text[:40]}' is not a number") from None

    def on_string(self, node: Node) -> str:
        return node.text[1:-1]

    def on_group(self, node: Node, value: Any = ()) -> Any:
        return value

    def on_tuple(self, node: Node, *items: Any) -> tuple[Any, ...]:
        if any(map(is_sequence, items)):
            raise HFusionError("a tuple cannot hold another", hint="unpack it first: a, b = ...")
        return items

    def on_slice(self, node: Node, *bounds: Any) -> slice:
        return slice(*bounds)

    def on_named(self, node: Node, value: Any) -> _Named:
        return _Named(node.text, value)

    def on_index(self, node: Node, value: Any, key: Any) -> Any:
        return (value if is_sequence(value) else _as_traced(value))[key]

    def on_unary(self, node: Node, value: Any) -> Any:
        return _UNARY[node.text](_operand(value))

    def on_binary(self, node: Node, left: Any, right: Any) -> Any:
        a, b = (n.example if type(n) is Number else n for n in map(_operand, (left, right)))
        if isinstance(a, int) and isinstance(b, int):
            grows = (node.text == "**" and abs(a) > 1) or (node.text == "<<" and a != 0)
            if grows and b > MAX_INTEGER_BITS:
                raise _too_large()
        with np.errstate(all="ignore"):
            return _bounded(_BINARY[node.text](left, right))

    on_compare = on_binary

    def on_attribute(self, node: Node, value: Any) -> Any:
        name = node.text
        if value is np:
            if name not in _NUMPY:
                raise _unknown(name, list(_NUMPY))
            return _NUMPY[name]
        if name not in _ATTRIBUTES:
            if name[0] != "_" and hasattr(np.ndarray, name):
                raise unsupported(name, f"the array attribute '{name}'")
            hint = did_you_mean(name, _ATTRIBUTES)
            raise HFusionError(f"an array has no attribute '{name[:40]}'", hint=hint)
        return getattr(_as_traced(value), name)

    def on_call(self, node: Node, function: Any, *arguments: Any) -> Any:
        args = [value for value in arguments if type(value) is not _Named]
        options = dict(value for value in arguments if type(value) is _Named)
        if isinstance(function, np.dtype) and len(arguments) == len(args) == 1:
            if type(args[0]) is Tracer:
                return args[0].astype(function)
            return _trace().result(_trace().value(_operand(args[0]), function))
        if len(args) + len(options) != len(arguments):
            raise HFusionError("an argument is named twice")
        if not callable(function):
            raise HFusionError("this is not a function", hint="write * to multiply")
        if (function is np.max or function is np.min) and len(args) > 1:
            name = function.__name__
            hint = f"write {name}imum(a, b) for each pair, or {name}(x, axis=...) to reduce"
            raise HFusionError(f"{name} with two arguments is ambiguous", hint=hint)
        if function is np.abs and len(arguments) == 1 and isinstance(arguments[0], int | float):
            return abs(arguments[0])  # As in Python, where it stays a weak number.
        if isinstance(function, np.ufunc):
            if len(args) != function.nin:
                raise HFusionError(f"{function.__name__} takes {function.nin} argument(s)")
            args = list(map(_operand, args))
        elif id(function) in _TRACEABLE and args and not is_sequence(args[0]):
            args[0] = _as_traced(args[0])
        with np.errstate(all="ignore"):
            return function(*args, **options)


def _trace() -> Any:
    return ACTIVE.get()


def _operand(value: Any) -> Any:
    if not isinstance(value, Tracer | int | float | np.generic | np.ndarray):
        what = "a function" if callable(value) else f"a {type(value).__name__}"
        raise HFusionError(f"expected an array or a number, not {what}")
    return value


def _as_traced(value: Any) -> Any:
    if type(_operand(value)) is Tracer:
        return value
    return _trace().result(_trace().array(value).value)


def _too_large() -> HFusionError:
    return HFusionError(f"this integer is longer than the limit of {MAX_INTEGER_BITS} bits")


def _bounded(value: Any) -> Any:
    number = value.example if type(value) is Number else value
    if isinstance(number, int) and number.bit_length() > MAX_INTEGER_BITS:
        raise _too_large()
    return value


def _unknown(name: str, known: Sequence[str]) -> HFusionError:
    if name[0] != "_" and callable(vars(np).get(name)) and len(name) > 2:
        return unsupported(name, f"numpy's {name}")
    hint = _INSTEAD.get(name) or (len(name) > 1 and did_you_mean(name, known))
    hint = hint or "give it a value among the variables, or with --arg on the command line"
    return HFusionError(f"unknown name '{name[:40]}'", hint=hint)


@lru_cache(maxsize=256)
def _compiled(
    source: str, backend: str, threads: int | None, fast_math: bool
) -> tuple[_Formula, Jitted]:
    formula = _Formula(source, "<formula>")
    return formula, Jitted(formula, backend, threads, fast_math=fast_math)


def evaluate(
    formula: str,
    variables: Mapping[str, Any] | None = None,
    *,
    backend: str = "auto",
    threads: int | None = None,
    fast_math: bool = False,
    out: Any = None,
) -> Any:
    """The value of a formula, as numpy would give it; a tuple if it has several results."""
    if not isinstance(formula, str):
        raise HFusionError(f"a formula is a string, not a {type(formula).__name__}")
    variables = {} if variables is None else variables
    if not isinstance(variables, Mapping):
        raise HFusionError("the variables must be a dict", hint="write {'x': x}")
    parsed, function = _compiled(formula, backend, threads, bool(fast_math))
    used = {name: variables[name] for name in parsed.names if name in variables}
    if not parsed.required <= used.keys():
        place, name = min((parsed.names[name], name) for name in parsed.required - used.keys())
        raise explained(_unknown(name, [*map(str, variables), *_NAMES]), place)
    for name, value in used.items():
        if type(value) is list:
            leaves(value[:1])  # Refuses a list that contains itself, on which numpy may hang.
            try:
                used[name] = np.asarray(value)
            except ValueError as error:
                raise explained(error, parsed.names[name]) from None
    return function(used) if out is None else function(used, out=out)


def formula_function(source: str, filename: str) -> Callable[..., Any]:
    """The formula as a function that takes its variables by name."""
    formula = _Formula(source, filename)

    def function(**variables: Any) -> Any:
        return formula(variables)

    vars(function).update(place=formula.place)
    function.__name__ = formula.__name__
    return function


def formula_module(source: str, arguments: Sequence[str], filename: str = "<formula>") -> ModuleOp:
    """The formula as a function of `arguments`, each written as in `x: f16[?, 8]` or `p: f16`."""
    specs, *others = declared_calls(arguments)
    if others or not all(isinstance(spec, Spec) for spec in specs.values()):
        raise HFusionError("only `hfusion emit` takes several types, or values, for an argument")
    module = trace_module(_Formula(source, filename), [specs], {})
    (function,) = module.ops
    assert isinstance(function, FuncOp)
    for name, value in zip(specs, function.args, strict=True):
        name_argument(value, name if name.isascii() else None)
    return module
