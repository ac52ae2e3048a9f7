"""A call's sizes, integers and floats as symbols, and the guard under which a trace is valid.

Every symbol has a Python expression over the operator's parameters, such as `x.shape[1]` or
`1 - beta ** step`. The tiling function evaluates those.

Integers are torch's own symbols. Floats are not, since sympy takes them for real numbers: it
reorders sums, and decides `p == inf` and `p != p` with no guard. So each step of arithmetic on a
float gives a new, opaque symbol, whose expression is the step as the function wrote it.
"""

import ast
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial, partialmethod
from typing import Any, cast
from unittest import mock

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, ValueRangesSLoc
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from hfusion_py.backends.ascendc.expressions import ARITHMETIC, COMPARISONS, INFIX, evaluate
from hfusion_py.torch.symbols import SYMBOLIC, Expr, exact

_LONGEST = 2000
"""A loop on floats can double an expression's length each time. Past this, the value is fixed."""
_MOST_RESIDUES = _MOST_TESTS = 8


def _tidy(text: str) -> str:
    """Without needless parentheses."""
    return ast.unparse(ast.parse(text))


def _cancelled(guard: Any) -> Any:
    """`q < 2 * q` as `q > 0`."""
    if not (guard.is_Relational and guard.lhs.is_integer and guard.rhs.is_integer):
        return guard
    is_shorter = sympy.count_ops(gap := guard.lhs - guard.rhs) < sympy.count_ops(guard) - 1
    return guard.func(gap, 0).canonical if is_shorter or (-gap).is_Symbol else guard


def value_of(number: Any) -> Any:
    """What a number is in the example. Asking adds no guard."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


class Numbers(ShapeEnv):  # type: ignore[misc]
    """The symbols of one trace."""

    def __init__(self, *, speculates: bool) -> None:
        super().__init__(specialize_zero_one=False, duck_shape=False)
        self._speculates, self.has_speculated = speculates, False
        self.quicker: list[str] = []
        """Where one of these holds, another trace would give quicker code."""
        self.texts: dict[Any, str] = {}
        self.attributes: set[Any] = set()
        """The symbols of integer attributes, as opposed to sizes."""
        self.fixed: dict[Any, float] = {}
        """The floats that the guard holds to one value."""
        self.conditions: dict[str, None] = {}
        """What the trace has assumed of floats."""
        self.blocks: list[tuple[Any, Any]] = []
        """The `n` and `block` of each loop `range(0, n, block)` that went round several times."""
        self._floats: dict[str, Any] = {}
        self._multiples: dict[Any, str] = {}
        self._abridged: dict[Any, Any] = {}
        self._parts: set[Any] = set()
        """The sizes that the host works out, and that no tensor's type can fix."""

    def size(self, text: str, value: int) -> Any:
        symbol = sympy.Symbol(f"s{len(self.texts)}", integer=True, nonnegative=True)
        return torch.SymInt(self._declare(symbol, text, value, ValueRanges(0, int_oo)))

    def integer(self, text: str, value: int) -> Any:
        self.attributes.add(symbol := sympy.Symbol(f"s{len(self.texts)}", integer=True))
        return torch.SymInt(self._declare(symbol, text, value, ValueRanges.unknown_int()))

    def real(self, text: str, value: float) -> Any:
        if text not in self._floats:
            symbol = sympy.Symbol(f"zf{len(self.texts)}", real=True)
            node = self._declare(symbol, text, value, ValueRanges.unknown())
            self._floats[text] = torch.SymFloat(node)
        return self._floats[text]

    def abridged(self, number: Any) -> Any:
        """A new symbol for a size such as `max(1, budget // n)`, on which sympy is very slow."""
        expr = sympy.sympify(exact(number))
        if all(one.args[1].is_number for one in expr.atoms(FloorDiv)):
            return number
        if (bounds := self.bounds(expr)).lower < 0:
            return number
        if expr not in self._abridged:
            self._abridged[expr] = part = self.size(self.text(expr), value_of(number))
            self.var_to_range[part.node.expr] = ValueRanges(bounds.lower, int_oo)
            self._parts.add(part.node.expr)
        return self._abridged[expr]

    def whole(self, expr: Any) -> Any:
        """The integer that an expression in these symbols stands for."""
        return self.create_symintnode(expr, hint=int(expr.xreplace(self.backed_var_to_val)))

    def _declare(self, symbol: Any, text: str, value: float, bounds: Any) -> Any:
        self.texts[symbol], self.var_to_range[symbol] = text, bounds
        self.backed_var_to_val[symbol] = sympy.sympify(value if math.isfinite(value) else 0.0)
        self.var_to_sources[symbol] = [ConstantSource(symbol.name)]
        self.var_to_range_sloc[symbol] = ValueRangesSLoc(None, None)
        return SymNode(symbol, self, type(value), value)

    def text(self, number: Any) -> str:
        """The expression for a symbolic or plain number, or for one of sympy's."""
        expr = number.node.expr if isinstance(number, SYMBOLIC) else number
        if isinstance(expr, int | float):
            return repr(expr)
        return _tidy(_Printer(self._first_name).doprint(expr))

    def _first_name(self, symbol: Any) -> str:
        """Of the sizes that the guard makes equal, the earliest argument's."""
        if not symbol.is_integer:
            return self.texts[symbol]
        return next(text for one, text in self.texts.items() if symbol in (one, self.replace(one)))

    def compute(self, template: str, *operands: Any) -> Any:
        """One step on floats, such as `{} * {}`. A comparison is decided here, and guarded."""
        names = [f"x{place}" for place in range(len(operands))]
        step = partial(evaluate, template.format(*names))
        value = step(dict(zip(names, map(value_of, operands), strict=True)))
        if isinstance(value, bool):
            self._assume(template, operands, value)
            return value
        text = self._filled(template, operands)
        if len(text) <= _LONGEST and isinstance(value, float):
            return self.real(text, value)
        for number in operands:
            if isinstance(number, SYMBOLIC):
                number.node.evaluate()
        return value

    def _filled(self, template: str, operands: Sequence[Any]) -> str:
        return _tidy(template.format(*(f"({self.text(one)})" for one in operands)))

    def _assume(self, template: str, operands: Sequence[Any], holds: bool) -> None:
        """With a NaN about, `not a < b` differs from `a >= b`."""
        if not holds:
            opposite = re.sub("==|!=", lambda sign: "!=" if sign[0] == "==" else "==", template)
            template = f"not {template}" if opposite == template else opposite
        self.conditions[self._filled(template, operands)] = None
        number, *others = operands
        # A zero is not fixed, since it may have either sign.
        if template == "{} == {}" and isinstance(others[0], int | float) and others[0]:
            self.fixed[number.node.expr] = float(others[0])

    def speculate(self, number: Any, values: Sequence[float]) -> Any:
        """What `symbols.usual` gives."""
        if self._speculates and value_of(number) in values:
            self.has_speculated = True
            return type(value_of(number))(number)
        self.quicker += [f"{self.text(number)} == {value}" for value in values]
        return number

    def evaluate_sym_node(self, node: Any, *args: Any, **options: Any) -> Any:
        """torch calls this where it needs a number's value, as for a `double` in C++."""
        if node.pytype is not float:
            return super().evaluate_sym_node(node, *args, **options)
        template = "math.isnan({})" if math.isnan(node.hint) else "{} == {}"
        self._assume(template, (torch.SymFloat(node), node.hint), True)
        return node.hint

    def _maybe_guard_rel(self, expr: Any) -> None:
        """Learns from a new guard. With `n % 2 == 0`, `n` becomes `2 * q` for a new size `q`.

        Halves and groups of `n` are then polynomials, which torch and our passes can compare.
        """
        super()._maybe_guard_rel(expr)
        if found := self._multiple(self.replace(expr)):
            whole, divisor = found
            value = value_of(self.whole(FloorDiv(whole, divisor)))
            part = self.size(self.text(FloorDiv(whole, divisor)), value).node.expr
            self._multiples[whole] = f"{self.text(PythonMod(whole, divisor))} == 0"
            self._parts.add(part)
            self._set_replacement(whole, divisor * part, "a multiple")

    def _multiple(self, guard: Any) -> tuple[Any, Any] | None:
        """A size and a divisor, if the guard says just that the one is a multiple of the other."""
        for division in guard.atoms(FloorDiv, Mod, PythonMod) if guard.is_Equality else ():
            dividend, divisor = division.args
            whole, *others = dividend.free_symbols or [None]
            if others or not whole or divisor.has(whole):
                continue
            if self.bounds(whole).lower < 0 or value_of(self.whole(divisor)) <= 0:
                continue
            if guard.args == (division, 0) and dividend == whole and division.func is not FloorDiv:
                torch._check(self.whole(divisor) > 0)
                return whole, divisor
            if divisor.is_Integer and divisor <= _MOST_RESIDUES:  # As in `n // 2 == n - n // 2`.
                multiple = divisor * sympy.Dummy(integer=True, nonnegative=True)
                holds = [guard.xreplace({whole: multiple + rest}) for rest in range(divisor)]
                if holds == [True] + [False] * (divisor - 1):
                    return whole, divisor
        return None

    @property
    def guard_count(self) -> int:
        return len(self.guards) + len(self.conditions)

    def bounds(self, expr: Expr) -> Any:
        return bound_sympy(sympy.sympify(expr), self.var_to_range)

    def guard(self) -> list[str]:
        """All that the trace has assumed, but for the tensors' sizes that it made static."""
        found = [text for symbol in self.texts for text in self._known_of(symbol)]
        deferred = (one for some in self.deferred_runtime_asserts.values() for one in some)
        exprs = [self.replace(guard.expr) for guard in (*self.guards, *deferred)]
        exprs = [_cancelled(part) for expr in exprs for part in sympy.And.make_args(expr)]
        exprs = [expr for expr in dict.fromkeys(exprs) if self.bounds(expr).lower is not sympy.true]
        for symbol in sorted(self.attributes, key=str):
            # An integer that is tested bit by bit selects a variant, and is best shown as that.
            if len(tests := [x for x in exprs if x.free_symbols == {symbol}]) > _MOST_TESTS:
                exprs = [expr for expr in exprs if expr not in tests]
                found.append(f"{self.texts[symbol]} == {self.backed_var_to_val[symbol]}")
        return [*dict.fromkeys([*found, *map(self.text, exprs), *self.conditions])]

    def _is_just_a_multiple(self, symbol: Any) -> bool:
        return any(self.replace(one) == self.replace(symbol) for one in self._multiples)

    def _known_of(self, symbol: Any) -> Iterator[str]:
        """What it equals, or its bounds."""
        text, value, bounds = self.texts[symbol], self.replace(symbol), self.var_to_range[symbol]
        is_size = symbol.is_integer and symbol not in self.attributes
        is_static = is_size and value.is_number and symbol not in self._parts
        first = next(one for one in self.texts if self.replace(one) == value)
        if symbol in self._multiples:
            yield self._multiples[symbol]
        if first is not symbol and not value.is_number:
            yield f"{text} == {self.texts[first]}"
        elif not (value.is_Symbol or is_static or self._is_just_a_multiple(symbol)):
            yield f"{text} == {self.text(value)}"
        if value == symbol:
            if abs(bounds.lower) not in (int_oo, sympy.oo) and not (is_size and bounds.lower == 0):
                yield f"{self.text(value)} >= {self.text(bounds.lower)}"
            if abs(bounds.upper) not in (int_oo, sympy.oo):
                yield f"{self.text(value)} <= {self.text(bounds.upper)}"


_STEPS = {
    **{f"__{name}__": f"{{}} {sign} {{}}" for name, sign in INFIX.items()},
    **{f"__r{name}__": f"{{1}} {sign} {{0}}" for name, sign in ARITHMETIC.items()},
    "__neg__": "-{}",
    "__abs__": "abs({})",
    "__bool__": "{} != 0",
    "is_integer": "{} % 1 == 0",
}
"""What each method of a float computes."""


def _stepping(template: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        numbers = operands[0].node.shape_env
        if not isinstance(numbers, Numbers):
            return original(*operands)
        is_numeric = all(isinstance(one, (int, float, *SYMBOLIC)) for one in operands)
        return numbers.compute(template, *operands) if is_numeric else NotImplemented

    return method


def opaque_floats() -> AbstractContextManager[Any]:
    """Gives torch's own class the methods above. A subclass would not survive a call of C++."""
    methods: Any = {
        name: _stepping(text, getattr(torch.SymFloat, name)) for name, text in _STEPS.items()
    }
    return cast(AbstractContextManager[Any], mock.patch.multiple(torch.SymFloat, **methods))


class _ValueNode(SymNode):  # type: ignore[misc]
    def _compare(self, name: str, other: Any) -> Any:
        return self.wrap_bool(getattr(SymNode, name)(self, other).bool_())

    eq, ne, lt, le, gt, ge = map(partial(partialmethod, _compare), COMPARISONS)


def as_value(number: Any) -> Any:
    """A number that an op computes with. Comparing such an integer always adds a guard.

    Of a size, torch would assume that it is not 0 or 1, because both paths give the same result.
    """
    node = number.node
    if node.pytype is float:
        return node.shape_env.fixed.get(node.expr, number)
    if node.pytype is bool:
        return bool(number)
    return torch.SymInt(_ValueNode(node.expr, node.shape_env, int, node.hint))


class _Printer(PythonPrinter):  # type: ignore[misc]
    def __init__(self, name: Callable[[Any], str]) -> None:
        super().__init__()
        self._name = name

    def _print_Symbol(self, symbol: Any) -> str:
        return f"({self._name(symbol)})"

    def _print_Add(self, expr: Any, order: Any = None) -> str:
        """As `n - 1`, where torch prints `-1 + n`."""
        terms = sorted(expr.args, key=lambda x: (x.could_extract_minus_sign(), x.is_number))
        text = f"({self._print(terms[0])})"
        for term in terms[1:]:
            is_negative = term.could_extract_minus_sign()
            text += f" - ({self._print(-term)})" if is_negative else f" + ({self._print(term)})"
        return text

    def _print_Float(self, number: Any) -> str:
        return f"({float(number)!r})"

    def _print_ToFloat(self, expr: Any) -> str:
        return f"float({self._print(expr.args[0])})"

    def _print_Not(self, expr: Any) -> str:
        return f"(not {self._print(expr.args[0])})"
