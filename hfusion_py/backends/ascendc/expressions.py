"""Translates a Python expression over an operator's parameters to C++, with Python's meaning.

An int is an `int64_t` and a float a `double`. Where Python would raise, as for an index past the
end of a list or a division by zero, the variant does not take the call. Nor does it where an int
would outgrow 64 bits.
"""

import ast
import math
from collections.abc import Mapping
from enum import IntEnum, auto
from functools import cache
from types import CodeType
from typing import Any, NamedTuple, NoReturn

from hfusion_py.backends.ascendc.interface import MOST_RANK, Slot
from hfusion_py.backends.ascendc.text import c_string, integer
from hfusion_py.errors import HFusionError


class _Binding(IntEnum):
    """How tightly an operator binds."""

    CHOICE = auto()
    OR = auto()
    AND = auto()
    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    ATOM = auto()


class Term(NamedTuple):
    text: str
    type: str
    binding: _Binding = _Binding.ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


_AS_IN_CPP = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_BITS = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"}
_ORDERS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_REAL = "sqrt", "exp", "log", "log2", "log10", "log1p", "expm1", "sin", "cos", "tan", "tanh", "pow"
_WHOLE = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "int": "trunc", "round": "nearbyint"}
_TESTS = "isnan", "isinf", "isfinite"
MATH = (*_REAL, *_TESTS)
_FUNCTIONS = {name: getattr(math, name) for name in (*MATH, "floor", "ceil", "trunc")}
_FUNCTIONS |= {one.__name__: one for one in (abs, min, max, int, float, bool, round, len)}
_SCOPE = {f"call {name}": function for name, function in _FUNCTIONS.items()}
_SCOPE |= {"math": math, "inf": math.inf, "nan": math.nan}
"""What an expression may use. A parameter may be named `max`, so functions get other names."""
ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//"}
ARITHMETIC |= {"mod": "%", "pow": "**"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
INFIX = ARITHMETIC | COMPARISONS
"""How the front ends spell the functions of Python's `operator` module."""


def literal(value: object) -> Term:
    match value:
        case bool():
            return Term(str(value).lower(), "bool")
        case int() if -(2**63) <= value < 2**63:
            return Term(integer(value), "int", _Binding.SUM if value < 0 else _Binding.ATOM)
        case float():
            text = "NAN" if math.isnan(value) else repr(float(value)).replace("inf", "HUGE_VAL")
            return Term(text, "float", _Binding.SUM if text[0] == "-" else _Binding.ATOM)
        case str():
            return Term(c_string(value), "str")
    raise HFusionError(f"the tiling function cannot hold the value {value!r}")


def parse(source: str) -> ast.expr:
    try:
        return ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise HFusionError(f"'{source}' is not a Python expression") from None


@cache
def _compiled(source: str) -> CodeType:
    for node in ast.walk(tree := parse(source)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            node.func.id = f"call {node.func.id}"
    return compile(ast.Expression(tree), "<guard>", "eval")


def evaluate(source: str, values: Mapping[str, Any]) -> Any:
    """What the tiling function would compute, in Python. The front ends write these expressions."""
    return eval(_compiled(source), {**_SCOPE}, values)


class Translator:
    """Translates the expressions of one variant. `conditions` is what a call must then satisfy."""

    def __init__(self, slots: Mapping[str, Slot]) -> None:
        self.slots = slots
        self.conditions: list[str] = []
        self.ranks: dict[str, int] = {}
        """Of the tensors that the variant binds, by their C++ text."""
        self.lengths: dict[str, int] = {}

    def require(self, condition: str) -> None:
        if condition not in self.conditions:
            self.conditions.append(condition)

    def guard(self, node: ast.expr) -> None:
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            for part in node.values:
                self.guard(part)
        else:
            self.require(self._truth(node).within(_Binding.AND))

    def number(self, node: ast.expr) -> Term:
        term = self._term(node)
        return term if term.type in ("bool", "int", "float") else self._refuse(node)

    def _refuse(self, node: ast.expr) -> NoReturn:
        raise HFusionError(f"the tiling function cannot compute '{ast.unparse(node)}'")

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value):
                return literal(value)
            case ast.Name(name) if slot := self.slots.get(name):
                if slot.is_optional:
                    self.require(f"call.{slot.name}.isGiven")
                return Term(slot.held, slot.kind + "[]" * slot.is_list)
            case ast.Name("inf" | "nan" as name) | ast.Attribute(
                ast.Name("math"), "inf" | "nan" | "pi" | "e" as name
            ):
                return literal(getattr(math, name))
            case ast.Attribute(owner, "ndim"):
                return Term(f"{self._tensor(owner)}.rank", "int")
            case ast.Attribute(owner, "shape"):
                return Term(f"ShapeOf({self._tensor(owner)})", "int[]")
            case ast.Subscript(owner, index):
                return self._item(owner, index)
            case ast.UnaryOp(ast.Not(), operand):
                return Term("!" + self._truth(operand).within(_Binding.ATOM), "bool")
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return literal(-value)
            case ast.UnaryOp(ast.USub(), operand):
                term = self.number(operand)
                return Term("-" + term.within(_Binding.ATOM), _widest(term), _Binding.SUM)
            case ast.BinOp():
                return self._binary(node)
            case ast.BoolOp(op, [leading, *rest]):
                terms = [self.number(leading), *(self._unconditional().number(x) for x in rest)]
                if all(term.type == "bool" for term in terms):
                    return _joined(terms, isinstance(op, ast.And))
            case ast.Compare(left, ops, rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return _joined([self._comparison(*triple) for triple in pairs], True)
            case ast.IfExp(test, chosen, other):
                a, b = map(self._unconditional().number, (chosen, other))
                condition, first = self._truth(test).within(_Binding.OR), a.within(_Binding.OR)
                return Term(f"{condition} ? {first} : {b.text}", _widest(a, b), _Binding.CHOICE)
            case ast.Call(ast.Attribute(owner, "numel"), [], []):
                return Term(f"ElementsOf({self._tensor(owner)})", "int")
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), operands, []):
                if operands and (called := self._call(name, operands)):
                    return called
        return self._refuse(node)

    def _unconditional(self) -> "Translator":
        """For an operand that Python may skip. What it needs is not needed of every call."""
        other = Translator(self.slots)
        other.ranks, other.lengths = self.ranks, self.lengths
        return other

    def _tensor(self, node: ast.expr) -> str:
        term = self._term(node)
        return term.text if term.type == "Tensor" else self._refuse(node)

    def _optional(self, node: ast.expr) -> Term | None:
        """Whether the parameter that `node` names is given, if it may be None."""
        slot = self.slots.get(node.id) if isinstance(node, ast.Name) else None
        return Term(f"call.{slot.name}.isGiven", "bool") if slot and slot.is_optional else None

    def _truth(self, node: ast.expr) -> Term:
        if isinstance(node, ast.BoolOp):
            first, *rest = node.values
            terms = [self._truth(first), *map(self._unconditional()._truth, rest)]
            return _joined(terms, isinstance(node.op, ast.And))
        given = self._optional(node)
        term = (self._unconditional() if given else self)._term(node)
        if term.type == "Tensor":
            self._refuse(node)
        if term.type != "bool":
            part = ".length" if term.type.endswith("[]") else "[0]" * (term.type == "str")
            term = Term(f"{term.within(_Binding.SUM)}{part} != 0", "bool", _Binding.COMPARISON)
        return _joined([given, term], True) if given else term

    def _item(self, owner: ast.expr, node: ast.expr) -> Term:
        listed, index = self._term(owner), self.number(node)
        if not listed.type.endswith("[]") or index.type != "int":
            self._refuse(owner)
        tensor = self._tensor(owner.value) if isinstance(owner, ast.Attribute) else ""
        length = f"{tensor}.rank" if tensor else f"{listed.text}.length"
        known = self.ranks.get(tensor) if tensor else self.lengths.get(listed.text)
        if not index.text.lstrip("-").isdecimal():
            self.require(f"-{length} <= {index.within(_Binding.SUM)}")
            self.require(f"{index.within(_Binding.SUM)} < {length}")
            return Term(f"{listed.text}[{index.text}]", listed.type[:-2])
        at = int(index.text)
        if known is not None and -known <= at < known:
            at %= known
        else:
            self.require(f"{length} > {max(at, ~at)}")
        is_direct = tensor and 0 <= at < MOST_RANK
        return Term(
            f"{tensor}.shape[{at}]" if is_direct else f"{listed.text}[{at}]", listed.type[:-2]
        )

    def _binary(self, node: ast.BinOp) -> Term:
        a, b, op = self.number(node.left), self.number(node.right), type(node.op)
        kind = _widest(a, b)
        if op in _AS_IN_CPP:
            binding = _Binding.PRODUCT if op is ast.Mult else _Binding.SUM
            rest = f"{_AS_IN_CPP[op]} {b.within(binding + 1)}"
            if kind == "int" and any(map(self._may_be_huge, ast.walk(node))):
                self._require_int64(f"{_real(a).text} {rest}")
            return Term(f"{a.within(binding)} {rest}", kind, binding)
        if op in _BITS and kind == "int":
            left, right = a.within(_Binding.ATOM), b.within(_Binding.ATOM)
            if op in (ast.LShift, ast.RShift):
                left = f"static_cast<int64_t>({a.text})"
                self.require(f"static_cast<uint64_t>({b.text}) < 63")
            if op is ast.LShift:
                self._require_int64(f"{_real(a).text} * std::pow(2.0, {_real(b).text})")
            return Term(f"({left} {_BITS[op]} {right})", "int")
        if op is ast.Pow:
            power = f"std::pow({_real(a).text}, {_real(b).text})"
            if kind == "int" and b.text.isdecimal() and int(b.text) < 64:
                self._require_int64(power)
                return Term(f"IntegerPower({a.text}, {b.text})", "int")
            if kind == "int":  # It is an int unless `b` is negative, so the double must be exact.
                self.require(f"std::fabs({power}) < 9e15")
            return Term(power, "float")
        if op not in (ast.Div, ast.FloorDiv, ast.Mod):
            self._refuse(node)
        if not (isinstance(node.right, ast.Constant) and node.right.value):
            self.require(f"{b.within(_Binding.SUM)} != 0")
        if op is ast.Div:
            text = f"{_real(a).within(_Binding.PRODUCT)} / {_real(b).within(_Binding.ATOM)}"
            return Term(text, "float", _Binding.PRODUCT)
        name = "Real" * (kind == "float") + ("Modulo" if op is ast.Mod else "FloorQuotient")
        return Term(f"{name}({a.text}, {b.text})", kind)

    def _may_be_huge(self, node: ast.AST) -> bool:
        """Memory bounds a size, but nothing bounds an attribute, a power or a hash's constant."""
        match node:
            case ast.Name(name):
                return name in self.slots and self.slots[name].kind in ("int", "float")
            case ast.Constant(int(value)):
                return value >= 2**24
        return isinstance(node, ast.Pow | ast.LShift)

    def _require_int64(self, real: str) -> None:
        self.require(f"std::fabs({real}) < 9e18")

    def _whole(self, real: str) -> Term:
        self._require_int64(real)
        return Term(f"static_cast<int64_t>({real})", "int")

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Term:
        if type(op) in _ORDERS:
            a, b = (self.number(node).within(_Binding.SUM) for node in (left, right))
            return Term(f"{a} {_ORDERS[type(op)]} {b}", "bool", _Binding.COMPARISON)
        if not isinstance(op, ast.In | ast.NotIn):
            term = self._equal(left, right)
        elif isinstance(right, ast.List | ast.Tuple | ast.Set) and right.elts:
            term = _joined([self._equal(left, item) for item in right.elts], False)
        else:
            self._refuse(right)
        if isinstance(op, ast.Eq | ast.Is | ast.In):
            return term
        if term.binding is _Binding.COMPARISON and term.text.count(" == ") == 1:
            return term._replace(text=term.text.replace(" == ", " != "))
        is_negation = term.binding is _Binding.ATOM and term.text[0] == "!"
        return Term(term.text[1:] if is_negation else "!" + term.within(_Binding.ATOM), "bool")

    def _equal(self, left: ast.expr, right: ast.expr) -> Term:
        given = self._optional(left)
        if isinstance(right, ast.Constant) and right.value is None:
            return Term(f"!{given.text}" if given else "false", "bool")
        a = (self._unconditional() if given else self)._term(left)
        if a.type in ("int[]", "float[]") and isinstance(right, ast.List | ast.Tuple):
            items = [self.number(item) for item in right.elts]
            if a.type == "int[]" and _widest(*items) == "float":
                self._refuse(right)
            texts = (_real(item).text if a.type == "float[]" else item.text for item in items)
            term = Term(f"Equals({a.text}, {{{', '.join(texts)}}})", "bool")
        elif a.type == (b := self._term(right)).type == "str":
            term = Term(f"std::strcmp({a.text}, {b.text}) == 0", "bool", _Binding.COMPARISON)
        elif a.type == b.type and a.type in ("int[]", "float[]"):
            term = Term(f"AreEqual({a.text}, {b.text})", "bool")
        elif {a.type, b.type} <= {"bool", "int", "float"}:
            text = f"{a.within(_Binding.SUM)} == {b.within(_Binding.SUM)}"
            term = Term(text, "bool", _Binding.COMPARISON)
        else:
            self._refuse(right)
        return _joined([given, term], True) if given else term

    def _call(self, name: str, operands: list[ast.expr]) -> Term | None:
        if name == "bool":
            return self._truth(operands[0])
        if name == "len":
            listed = self._term(operands[0])
            return Term(f"{listed.text}.length", "int") if listed.type.endswith("[]") else None
        first, *rest = terms = list(map(self.number, operands))
        kind, reals = _widest(*terms), ", ".join(_real(term).text for term in terms)
        if name in ("min", "max") and rest:
            type = "double" if kind == "float" else "int64_t"
            for term in rest:
                first = Term(f"{name.title()}Of<{type}>({first.text}, {term.text})", kind)
            return first
        if len(rest) != (name == "pow"):
            return None
        if name in _WHOLE:
            return self._whole(f"std::{_WHOLE[name]}({reals})") if kind == "float" else first
        if name in MATH:
            return Term(f"std::{name}({reals})", "float" if name in _REAL else "bool")
        return {"float": _real(first), "abs": Term(f"std::abs({first.text})", kind)}.get(name)


def _widest(*terms: Term) -> str:
    return "float" if any(term.type == "float" for term in terms) else "int"


def _real(term: Term) -> Term:
    if term.text.isdecimal():
        return Term(f"{term.text}.0", "float")
    return term if term.type == "float" else Term(f"static_cast<double>({term.text})", "float")


def _joined(terms: list[Term], needs_all: bool) -> Term:
    if len(terms) == 1:
        return terms[0]
    if needs_all:
        return Term(" && ".join(term.within(_Binding.AND) for term in terms), "bool", _Binding.AND)
    return Term(" || ".join(t.within(_Binding.COMPARISON) for t in terms), "bool", _Binding.OR)
