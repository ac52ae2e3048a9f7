"""How compiled host code holds the values of its function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import and_, mul
from typing import NamedTuple

from xdsl.ir import Attribute

from hfusion_py.backends.native import casts, maps
from hfusion_py.backends.native.ir import BIT, INDEX, POINTER, Function, Type, Value
from hfusion_py.dialect.types import element_of, is_memref, is_shaped, shape_of
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.elements import F32, F64, Element
from hfusion_py.numerics.emitter import CastRule, Emitter
from hfusion_py.numerics.functions import FUNCTIONS


def same(a: Value, b: Value) -> Value:
    if a.known is None or b.known is None:
        return a.equals(b)
    return a.code.constant(BIT, a.known == b.known)


def every(code: Function, conditions: Sequence[Value]) -> Value:
    if any(condition.known == 0 for condition in conditions):
        return code.constant(BIT, 0)
    return reduce(and_, conditions, code.constant(BIT, 1))


class Scalar(NamedTuple):
    value: Value
    element: Element

    @property
    def bits(self) -> Value:
        """The value as the integer that memory holds."""
        return self.value.as_ints().resize(8 * self.element.bytes, unsigned=True)

    @staticmethod
    def from_bits(bits: Value, element: Element) -> Scalar:
        value = bits.differs(0) if element.is_bool else bits.resize(element.bits)
        return Scalar(value.convert("bitcast", casts.held_as(element, 0)), element)


class Strided(NamedTuple):
    """A memref or a tensor, in elements. Only `range(length)` is memory; a tensor is dense."""

    pointer: Value
    length: Value
    origin: Value
    """Where absolute offsets count from: the element that a kernel's pointer points at."""
    offset: Value
    sizes: Sequence[Value]
    strides: Sequence[Value]
    element: Element

    @staticmethod
    def dense(pointer: Value, sizes: Sequence[Value], element: Element) -> Strided:
        strides = [pointer.code.index(1)]
        for size in reversed(sizes):
            strides.insert(0, size * strides[0])
        zero = pointer.code.index(0)
        return Strided(pointer, strides[0], zero, zero, sizes, strides[1:], element)

    @property
    def bits_type(self) -> Type:
        return Type("i", 8 * self.element.bytes)

    def position(self, point: Sequence[Value]) -> Value:
        """The axes that `point` leaves out are at 0."""
        return sum(map(mul, point, self.strides), self.offset)

    def address(self, position: Value) -> Value:
        return self.pointer.offset(position, self.element.bytes)


Held = Scalar | Strided


def word_count(type: Attribute) -> int:
    return 4 + 2 * len(shape_of(type)) if is_shaped(type) else 1


def to_words(held: Held) -> list[Value]:
    """The 64-bit words in which a value passes through a branch, or to and from Python."""
    if isinstance(held, Scalar):
        return [held.bits.resize(64, unsigned=True)]
    address = held.pointer.convert("ptrtoint", INDEX)
    return [address, held.length, held.origin, held.offset, *held.sizes, *held.strides]


def from_words(type: Attribute, words: Iterator[Value]) -> Held:
    element, shape = element_of(type), shape_of(type)
    first, *rest = (next(words) for _ in range(word_count(type)))
    if not is_shaped(type):
        return Scalar.from_bits(first, element)
    pointer, (length, origin, offset, *rest) = first.convert("inttoptr", POINTER), rest
    sizes = [word if n is None else first.like(n) for n, word in zip(shape, rest, strict=False)]
    if is_memref(type):
        return Strided(pointer, length, origin, offset, sizes, rest[len(shape) :], element)
    return Strided.dense(pointer, sizes, element)


_ON_ONE_FLOAT = ("add", "sub", "mul", "div", "negf", "select")


def _in_a_vector(formula: Callable[..., Value], *operands: Value) -> Value:
    """Most formulas are written only for vectors, so a scalar goes through one lane."""
    return formula(*(operand.splat(4) for operand in operands)).lane(0)


class ScalarEmitter(Emitter[Scalar]):
    def __init__(self, code: Function) -> None:
        self._code = code

    def element(self, value: Scalar) -> Element:
        return value.element

    def constant(self, number: int | float, element: Element) -> Scalar:
        return Scalar(casts.constant(self._code, scalar(number, element), element, 0), element)

    def apply(self, function: str, *operands: Scalar) -> Scalar:
        element, row = operands[-1].element, FUNCTIONS[function]
        formula = partial(maps.apply, function, element)
        is_plain = element in (F32, F64) and (function in _ON_ONE_FLOAT or row.is_compare)
        if not (
            is_plain or (element.is_int and row.cost <= 2) or (function == "mod" and element.is_int)
        ):
            formula = partial(_in_a_vector, formula)
        return Scalar(formula(*(operand.value for operand in operands)), row.result(element))

    def cast(self, value: Scalar, to: Element, rule: CastRule) -> Scalar:
        formula = partial(casts.cast, value.element, to, rule)
        is_plain = value.element.is_int and to.is_int
        return Scalar(formula(value.value) if is_plain else _in_a_vector(formula, value.value), to)

    def bitcast(self, value: Scalar, to: Element) -> Scalar:
        return Scalar.from_bits(value.bits, to)
