"""Writes LLVM IR as text. Its values have the operators of `numerics.terms`."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.numerics.terms import Operators
from hfusion_py.numerics.terms import select as select
from hfusion_py.targets.cpu import Cpu

_FLOAT_NAMES = {16: "half", 32: "float", 64: "double"}
_SHORT_FORMULA = 5
_LONG_POLYNOMIAL = 8
_ARITHMETIC: dict[str, tuple[str, ...]] = {
    **{name: (name, f"f{name}") for name in ("add", "sub", "mul")},
    "div": ("sdiv", "fdiv"),
    "mod": ("srem", "frem"),
    "vand": ("and",),
    "vor": ("or",),
    "vxor": ("xor",),
    "shli": ("shl",),
    "shrsi": ("ashr",),
}
"""For a row of the function table: its instruction on integers, and then on floats."""
_COMPARISONS: dict[str, tuple[str, ...]] = {
    **{f"v{order}": (f"icmp s{order}", f"fcmp o{order}") for order in ("lt", "le", "gt", "ge")},
    **{f"vu{order}": (f"icmp u{order}",) for order in ("lt", "le")},
    "veq": ("icmp eq", "fcmp oeq"),
    "vne": ("icmp ne", "fcmp une"),
}
_FOLDS: dict[str, tuple[Callable[[Any, Any], int], int, bool]] = {
    "add": (operator.add, 0, True),
    "sub": (operator.sub, 0, False),
    "mul": (operator.mul, 1, True),
    "and": (operator.and_, -1, True),
    "or": (operator.or_, 0, True),
    "xor": (operator.xor, 0, True),
}
"""Each integer op's meaning, neutral operand, and whether it commutes. No LLVM pass folds them."""


class Type(NamedTuple):
    kind: str
    """`i`, `f` or `p`: an integer, a float or a pointer."""
    bits: int
    lanes: int = 0
    """0 for a scalar."""

    def __str__(self) -> str:
        return _spelled(self)

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        scalar = "p0" if self.kind == "p" else f"{self.kind}{self.bits}"
        return f"v{self.lanes}{scalar}" if self.lanes else scalar

    def times(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    def ints(self, bits: int | None = None) -> Type:
        return Type("i", bits or self.bits, self.lanes)

    def floats(self, bits: int | None = None) -> Type:
        return Type("f", bits or self.bits, self.lanes)


@cache
def _spelled(type: Type) -> str:
    if type.lanes:
        return f"<{type.lanes} x {type.times(0)}>"
    if type.kind == "f":
        return _FLOAT_NAMES[type.bits]
    return "ptr" if type.kind == "p" else f"i{type.bits}"


BIT, BYTE, INT32, INDEX = (Type("i", bits) for bits in (1, 8, 32, 64))
POINTER = Type("p", 64)


class Value(Operators):
    """An SSA value or a constant: a scalar, a vector or a pointer.

    An operator is one bare instruction, so a division by zero or a shift by the whole width is
    undefined. `maps` has the formulas that are right for every operand.
    """

    __slots__ = ("code", "known", "name", "type")

    def __init__(self, code: Function, type: Type, name: str, known: float | None = None) -> None:
        self.code, self.type, self.name, self.known = code, type, name, known

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_float(self) -> bool:
        return self.type.kind == "f"

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def op(self, opcode: str, other: Operand) -> Value:
        other = self.like(other)
        if opcode in _FOLDS:
            fold, neutral, commutes = _FOLDS[opcode]
            if self.known is not None and other.known is not None:
                return self.like(fold(self.known, other.known))
            if other.known == neutral or (opcode == "mul" and self.known == 0):
                return self
            if (commutes and self.known == neutral) or (opcode == "mul" and other.known == 0):
                return other
        return self.code.emit(self.type, f"{opcode} {self}, {other.name}")

    def apply(self, function: str, *others: Operand) -> Value:
        if function in _ARITHMETIC:
            return self.op(_ARITHMETIC[function][self.is_float], *others)
        if function in _COMPARISONS:
            test = _COMPARISONS[function][self.is_float]
            return self.code.emit(self.type.ints(1), f"{test} {self}, {self.like(others[0]).name}")
        match function, others:
            case "select", (Value() as chosen, otherwise):
                return self.code.emit(chosen.type, f"select {self}, {chosen}, {otherwise}")
            case "negf", ():
                return self.code.emit(self.type, f"fneg {self}")
            case "vnot", ():
                return self ^ -1
            case "abs", ():
                return self.intrinsic("fabs")
            case "absi", ():
                return select(self < 0, -self, self)
            case "minf", (int() | float() as limit,) if limit:  # A zero would need its sign.
                return select(self > limit, limit, self)
            case "maxf", (int() | float() as limit,) if limit:
                return select(self < limit, limit, self)
        raise NotImplementedError(f"{function} on these operands is not one LLVM instruction")

    def below(self, other: Operand) -> Value:
        """Unsigned `<`, which for an index also tests that it is not negative."""
        return self.apply("vult", other)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        """Rounded once where the CPU can, else twice."""
        return self.intrinsic("fmuladd", factor, addend)

    def polynomial(self, coefficients: Sequence[Operand]) -> Value:
        """Evaluates by Horner's rule or, if it is long, by Estrin's, which halves the latency."""
        horner = Operators.polynomial
        if len(coefficients) < _LONG_POLYNOMIAL:
            return horner(self, coefficients)
        # The first two terms decide the rounding, so they stay out of the pairs.
        pairs = [horner(self, coefficients[n : n + 2]) for n in range(2, len(coefficients), 2)]
        return horner(self, (*coefficients[:2], horner(self * self, pairs)))

    def intrinsic(self, name: str, *others: Operand) -> Value:
        operands = [self, *map(self.like, others)]
        return self.code.call(f"llvm.{name}.{self.type.suffix}", self.type, *operands)

    def convert(self, opcode: str, to: Type) -> Value:
        return self if to == self.type else self.code.emit(to, f"{opcode} {self} to {to}")

    def as_ints(self) -> Value:
        return self.convert("bitcast", self.type.ints())

    def as_floats(self) -> Value:
        return self.convert("bitcast", self.type.floats())

    def resize(self, bits: int, *, unsigned: bool = False) -> Value:
        """The same kind of number at another width."""
        wider = bits > self.type.bits
        if self.is_float:
            return self.convert("fpext" if wider else "fptrunc", self.type.floats(bits))
        extend = "zext" if unsigned else "sext"
        return self.convert(extend if wider else "trunc", self.type.ints(bits))

    def any(self) -> Value:
        """A mask of several registers is folded into one first. LLVM would pack it by shuffles."""
        mask, cpu = self, self.code.cpu
        if self.type.lanes * 32 > cpu.vector_bits and not cpu.has_avx512:
            flags = self.resize(32)
            while (lanes := flags.type.lanes) * 32 > cpu.vector_bits:
                flags = flags.shuffle(range(lanes // 2)) | flags.shuffle(range(lanes // 2, lanes))
            mask = flags < 0
        return self.code.call(f"llvm.vector.reduce.or.{mask.type.suffix}", BIT, mask)

    def lane(self, number: Operand) -> Value:
        index = self.code.index(number)
        return self.code.emit(self.type.times(0), f"extractelement {self}, {index}")

    def with_lane(self, number: Operand, scalar: Value) -> Value:
        index = self.code.index(number)
        return self.code.emit(self.type, f"insertelement {self}, {scalar}, {index}")

    def splat(self, lanes: int) -> Value:
        if self.known is not None and not self.is_float:
            return self.code.constant(self.type.times(lanes), self.known)
        empty = Value(self.code, self.type.times(lanes), "poison")
        return empty.with_lane(0, self).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """Picks lanes by number. Those of `other` follow this value's."""
        second, lanes = other or f"{self.type} poison", self.code.vector(INT32, order)
        return self.code.emit(
            self.type.times(len(order)), f"shufflevector {self}, {second}, {lanes}"
        )

    def offset(self, count: Operand, unit_bytes: int = 1) -> Value:
        """This pointer plus `count` units. A vector of counts gives a vector of pointers."""
        index = self.code.index(count)
        if index.known == 0 and not index.type.lanes:
            return self
        text = f"getelementptr i{8 * unit_bytes}, {self}, {index}"
        return self.code.emit(POINTER.times(index.type.lanes or self.type.lanes), text)

    def load(self, type: Type) -> Value:
        return self.code.emit(type, f"load {type}, {self}, align 1")

    def store(self, value: Value) -> None:
        self.code.do(f"store {value}, {self}, align 1")

    def copy_from(self, source: Value, size: int) -> None:
        """A `memcpy` of a few bytes, as plain moves."""
        code, name = self.code, "llvm.memcpy.inline.p0.p0.i64"
        code.call_void(name, self, source, code.index(size), code.constant(BIT, 0))


Operand = Value | float
Body = Callable[[Value, list[Value]], list[Value]]
"""Takes a loop's counter and the values that it carries, and gives their next values."""


class Module:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, Function] = {}

    def __str__(self) -> str:
        return "\n".join(
            [
                *self.declarations.values(),
                *(str(function) for function in self.functions.values() if not function.is_short),
                f'attributes #0 = {{ nounwind "tune-cpu"="{self.cpu.name}" }}',
                '!0 = !{!"branch_weights", i32 2000, i32 1}',
            ]
        )


Callee = str | Value | int
"""A function's name, a pointer to it, or its address in this process."""


class Function:
    """A function being written. Instructions go at its end."""

    def __init__(self, module: Module, name: str, parameters: Sequence[Type]) -> None:
        self.module, self.cpu, self.name = module, module.cpu, name
        self.arguments = [Value(self, type, f"%a{n}") for n, type in enumerate(parameters)]
        self.result: Value | None = None
        self._lines, self._block = [""], "start"
        self._prologue: dict[str, str] = {}
        module.functions[name] = self

    def __str__(self) -> str:
        returns = f"internal {self.result.type}" if self.result else "void"
        head = f"define {returns} @{self.name}({', '.join(map(str, self.arguments))}) #0 {{"
        body = *self._prologue.values(), *self._lines, f"ret {self.result or 'void'}"
        return "\n".join([head, "start:", *body, "}"])

    @property
    def is_short(self) -> bool:
        """Whether it is a formula that costs less than a call to it."""
        return self.result is not None and len(self._lines) <= _SHORT_FORMULA

    def constant(self, type: Type, number: float) -> Value:
        """An integer keeps its low bits; a float is rounded to nearest."""
        if type.kind == "f":
            number = float(np.float32(number) if type.bits == 32 else number)
            text = "0x" + struct.pack(">d", number).hex()
        else:
            half = 1 << type.bits - 1
            number = (int(number) + half) % (2 * half) - half
            text = str(number)
        return Value(self, type, f"splat ({type.times(0)} {text})" if type.lanes else text, number)

    def vector(self, scalar: Type, numbers: Sequence[int]) -> Value:
        prefix = f"{scalar} "
        lanes = ", ".join([prefix + str(number) for number in numbers])
        return Value(self, scalar.times(len(numbers)), f"<{lanes}>")

    def index(self, number: Operand) -> Value:
        return number if isinstance(number, Value) else self.constant(INDEX, number)

    def reserve(self, type: Type) -> Value:
        """The address of room on the stack, which lasts for the whole call."""
        name = f"%s{len(self._prologue)}"
        self._prologue[name] = f"{name} = alloca {type}"
        return Value(self, POINTER, name)

    def word(self, argument: Value, number: int) -> Value:
        """A word that `argument` points to. It is loaded once, as the function starts."""
        name = f"{argument.name}.{number}"
        address = f"{name}.at = getelementptr i64, {argument}, i64 {number}"
        self._prologue[name] = f"{address}\n{name} = load i64, ptr {name}.at, align 1"
        return Value(self, INDEX, name)

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type: Type, instruction: str) -> Value:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def _callee(self, name: Callee, returns: Type | str, operands: Sequence[Value]) -> str:
        listed = ", ".join(map(str, operands))
        if not isinstance(name, str):
            at = name.name if isinstance(name, Value) else f"inttoptr (i64 {name} to ptr)"
            return f"call {returns} {at}({listed})"
        if name not in self.module.functions and name not in self.module.declarations:
            types = ", ".join(str(operand.type) for operand in operands)
            self.module.declarations[name] = f"declare {returns} @{name}({types})"
        return f"call {returns} @{name}({listed})"

    def call(self, name: Callee, returns: Type, *operands: Value) -> Value:
        return self.emit(returns, self._callee(name, returns, operands))

    def call_void(self, name: Callee, *operands: Value) -> None:
        self.do(self._callee(name, "void", operands))

    def outlined(self, name: str, formula: Callable[..., Value], *operands: Value) -> Value:
        """`formula(*operands)`: unless it is short, a call to one copy of it."""
        name = ".".join([name, *(operand.type.suffix for operand in operands)])
        if name not in self.module.functions:
            function = Function(self.module, name, [operand.type for operand in operands])
            function.result = formula(*function.arguments)
        function = self.module.functions[name]
        if function.is_short or function.result is None:
            return formula(*operands)
        return self.call(name, function.result.type, *operands)

    def _labels(self, *roles: str) -> list[str]:
        return [f"{role}{len(self._lines)}" for role in roles]

    def _enter(self, label: str, branch: str | None = None) -> None:
        self._lines += [branch or f"br label %{label}", f"{label}:"]
        self._block = label

    def choose(
        self,
        condition: Value,
        usually: Callable[[], list[Value] | None],
        otherwise: Callable[[], list[Value] | None] = list,
    ) -> list[Value]:
        """An if statement. It gives the values of the branch that was taken."""
        yes, no, join = self._labels("yes", "no", "join")
        self._enter(yes, f"br {condition}, label %{yes}, label %{no}, !prof !0")
        first, first_end = usually() or [], self._block
        self._enter(no, f"br label %{join}")
        second, second_end = otherwise() or [], self._block
        self._enter(join)
        return [
            self.emit(a.type, f"phi {a.type} [{a.name}, %{first_end}], [{b.name}, %{second_end}]")
            for a, b in zip(first, second, strict=True)
        ]

    def return_unless(self, condition: Value) -> None:
        stay, leave = self._labels("stay", "leave")
        self._enter(leave, f"br {condition}, label %{stay}, label %{leave}, !prof !0")
        self._enter(stay, "ret void")

    def end_block(self, live: Iterable[Value]) -> None:
        """Starts a block that LLVM cannot join to this one. Long blocks compile slowly.

        A branch that is never taken uses the `live` values. LLVM would otherwise sink their
        arithmetic into the next block, leave their loads behind, and spill every one.
        """

        def never() -> None:
            for value in live:
                self.do(f"store volatile {value}, ptr null")
            self.call_void("llvm.trap")

        self.choose(self.hidden(self.index(0)).equals(0), list, never)

    def hidden(self, index: Value) -> Value:
        """Passes `index` through an empty `asm`, which hides its value from LLVM."""
        return self.emit(INDEX, f'call i64 asm "", "=r,0"({index}) memory(none)')

    def rarely(self, condition: Value, compute: Callable[[], Value], otherwise: Value) -> Value:
        """`compute()` in the lanes where `condition` holds, behind a branch seldom taken."""
        return self.choose(
            ~condition.any(), lambda: [otherwise], lambda: [select(condition, compute(), otherwise)]
        )[0]

    def repeat(
        self,
        initial: Sequence[Value],
        goes_on: Callable[[list[Value]], Value],
        advance: Callable[[list[Value]], list[Value]],
    ) -> list[Value]:
        """A while loop over some values. It gives their last state."""
        before, (head, body, end) = self._block, self._labels("head", "body", "end")
        self._enter(head)
        first_phi = len(self._lines)
        state = [self.emit(v.type, f"phi {v.type} [{v.name}, %{before}]") for v in initial]
        self._enter(body, f"br {goes_on(state)}, label %{body}, label %{end}")
        for line, value in enumerate(advance(state), first_phi):
            self._lines[line] += f", [{value.name}, %{self._block}]"
        self._enter(end, f"br label %{head}")
        return state

    def loop(
        self,
        start: Operand,
        stop: Operand,
        body: Body,
        carried: Sequence[Value] = (),
        step: Operand = 1,
    ) -> list[Value]:
        first, end, by = self.index(start), self.index(stop), self.index(step)
        if first.known == 0 and end.known and by.known and end.known <= by.known:
            return body(first, list(carried))

        def advance(state: list[Value]) -> list[Value]:
            values = body(state[0], state[1:])
            # LLVM would spend a quarter of its time on strength reduction, for no gain.
            return [self.hidden(state[0] + by), *values]

        return self.repeat([first, *carried], lambda state: state[0] < end, advance)[1:]
