"""The eight core ops of the `hfusion` dialect. All are element-wise, and have one form:

    %result = name {attributes} ins(%a, %b : type, type) outs(%init : type) -> type

`outs` gives the shape and the element type of the result; its values are not read. An input has
that shape, or is a scalar. On memrefs an op writes `outs` and has no result.

An op's `expand` is its whole meaning, which the reference, the folder and every lowering share.
"""

from collections.abc import Sequence
from typing import Self, cast

from xdsl.dialects.builtin import IntegerAttr, StringAttr, i1
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.traits import EffectInstance, MemoryEffectKind

from hfusion_py.dialect.attributes import (
    GUIDE_FUNCTIONS,
    AtomicKindAttr,
    BinaryFnAttr,
    CompareFnAttr,
    RoundModeAttr,
    TypeFnAttr,
    UnaryFnAttr,
    UnsignedModeAttr,
    atomic_function,
    how_to_write,
)
from hfusion_py.dialect.base.checks import (
    verify_arithmetic_type,
    verify_atomic_kind,
    verify_conversion,
    verify_function,
    verify_same_elements,
    verify_same_width,
)
from hfusion_py.dialect.base.elementwise import V
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import CopyingOp, FunctionOp, SelectingOp, StructuredOp
from hfusion_py.dialect.effects import Effects, OperandEffects
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream import linalg
from hfusion_py.numerics.casts import cast_fault
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode

_TRUE, _FALSE = IntegerAttr.from_bool(True), IntegerAttr.from_bool(False)
_PLAIN_CAST = CastRule()


class ElemwiseUnaryOp(FunctionOp):
    """Converts its input to the element type of `outs`, then applies `fun`.

    %y = hfusion.elemwise_unary {fun = #hfusion.unary_fn<relu>}
        ins(%x : tensor<8xf16>) outs(%init : tensor<8xf32>) -> tensor<8xf32>
    """

    name = "hfusion.elemwise_unary"
    ARITY = 1
    PROPERTIES = {"fun": UnaryFnAttr, "cast": TypeFnAttr}
    DEFAULTS = {"fun": "sqrt", "cast": "cast_signed"}
    ALIASES = {"unary_fn": "fun"}


class ElemwiseBinaryOp(FunctionOp):
    """Converts both inputs to the element type of `outs`, then applies `fun`.

    `add`, `sub`, `mul` and `div` belong to `linalg.elemwise_binary`. The vendor's guide writes them
    here as `vadd` and so on, which `parse` turns into that op.

    %y = hfusion.elemwise_binary {fun = #hfusion.binary_fn<powf>}
        ins(%x, %two : tensor<8xf32>, f32) outs(%init : tensor<8xf32>) -> tensor<8xf32>
    """

    name = "hfusion.elemwise_binary"
    ARITY = 2
    PROPERTIES = {"fun": BinaryFnAttr, "cast": TypeFnAttr}
    DEFAULTS = {"fun": "vand", "cast": "cast_signed"}
    ALIASES = {"binary_fn": "fun"}

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = super().parse(parser)
        if op.fun not in GUIDE_FUNCTIONS:
            return op
        words = {"fun": GUIDE_FUNCTIONS[op.fun]}
        if isinstance(conversion := op.properties.get("cast"), TypeFnAttr):
            words["cast"] = conversion.data
        real = linalg.ElemwiseBinaryOp.create(
            operands=op.operands,
            result_types=op.result_types,
            properties=op.properties | linalg.ElemwiseBinaryOp.keywords(words),
            attributes=op.attributes,
        )
        op.erase()
        return cast(Self, real)

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        if self.fun in GUIDE_FUNCTIONS:
            raise Invalid(f"has no function '{self.fun}'", f"write {how_to_write(self.fun)}")
        super().verify_elements(ins, out)


class CompareOp(StructuredOp):
    """Compares two inputs of one element type. Only `vne` is true of a NaN.

    %positive = hfusion.compare {compare_fn = #hfusion.compare_fn<vgt>}
        ins(%x, %zero : tensor<8xf32>, f32) outs(%init : tensor<8xi1>) -> tensor<8xi1>
    """

    name = "hfusion.compare"
    ARITY = 2
    PROPERTIES = {"compare_fn": CompareFnAttr}
    DEFAULTS = {"compare_fn": "veq"}

    def __init__(self, function: str, ins: Sequence[SSAValue], init: SSAValue) -> None:
        super().__init__(ins, init, {"compare_fn": CompareFnAttr(function)})

    @property
    def function(self) -> str:
        return self.setting("compare_fn")

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.apply(self.function, *ins)

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        verify_same_elements(*ins)
        verify_arithmetic_type(ins[0])
        verify_function(self.function, element_of(ins[0]))
        if out != i1:
            raise Invalid(f"the result must be i1, not {out}", "hfusion.cast turns i1 into 0 or 1")


class SelectOp(SelectingOp):
    """The second input where the first is true, and the third elsewhere.

    %y = hfusion.select ins(%positive, %x, %zero : tensor<8xi1>, tensor<8xf32>, f32)
        outs(%init : tensor<8xf32>) -> tensor<8xf32>
    """

    name = "hfusion.select"


class LoadOp(CopyingOp):
    """A copy. To the vendor's compiler it marks a move from global memory to the chip.

    %y = hfusion.load ins(%x : tensor<8xf32>) outs(%init : tensor<8xf32>) -> tensor<8xf32>
    """

    name = "hfusion.load"

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        verify_same_elements(out, *ins)


class _StoreEffects(OperandEffects):
    """To the vendor's tools an atomic store writes its `outs`, even if that is a tensor."""

    @classmethod
    def get_effects(cls, op: Operation) -> Effects:
        if cast(StoreOp, op).combiner is None:
            return super().get_effects(op)
        kinds = MemoryEffectKind.READ, MemoryEffectKind.WRITE
        return {EffectInstance(kind, op.operands[-1]) for kind in kinds}


class StoreOp(CopyingOp):
    """A copy, converted to the element type of `outs`; for the vendor, back to global memory.

    An atomic store combines that value, which is what `expand` gives, with what `outs` holds.

    hfusion.store {atomic_kind = #hfusion.atomic_kind<add>}
        ins(%x : memref<8xf32>) outs(%total : memref<8xf32>)
    """

    name = "hfusion.store"
    PROPERTIES = {"atomic_kind": AtomicKindAttr}
    DEFAULTS = {"atomic_kind": "none"}
    traits = traits_def(_StoreEffects())

    def __init__(self, source: SSAValue, init: SSAValue, atomic_kind: str = "none") -> None:
        super().__init__(source, init)
        if atomic_kind != "none":
            self.properties["atomic_kind"] = AtomicKindAttr(atomic_kind)

    @property
    def atomic_kind(self) -> str:
        return self.setting("atomic_kind")

    @property
    def combiner(self) -> str | None:
        """The function `f` in `out = f(out, value)`; None for a plain store."""
        return atomic_function(self.atomic_kind, self.element)

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.operands if self.combiner else self.ins

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        super().verify_elements(ins, out)
        verify_atomic_kind(self.atomic_kind, out)


class BitcastOp(CopyingOp):
    """The same bits, as another element type of the same width.

    %bits = hfusion.bitcast ins(%x : tensor<8xf32>) outs(%init : tensor<8xi32>) -> tensor<8xi32>
    """

    name = "hfusion.bitcast"

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.bitcast(ins[0], self.element)

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        verify_same_width(ins[0], out)


class CastOp(StructuredOp):
    """Converts values. Its attributes choose the rounding, the signs, and whether it saturates.

    Between equal float types it rounds to a whole number.

    %n = hfusion.cast {round_mode = #hfusion.round_mode<floor>}
        ins(%x : tensor<8xf32>) outs(%init : tensor<8xi32>) -> tensor<8xi32>
    """

    name = "hfusion.cast"
    ARITY = 1
    PROPERTIES = {
        "round_mode": RoundModeAttr,
        "enable_overflow": IntegerAttr,
        "enable_saturate": IntegerAttr,
        "cast": TypeFnAttr,
        "unsigned_mode": UnsignedModeAttr,
    }
    DEFAULTS = {"round_mode": "rint", "cast": "cast_signed", "unsigned_mode": "si2si"}

    def __init__(self, source: SSAValue, init: SSAValue, rule: CastRule = _PLAIN_CAST) -> None:
        """Writes only what differs from the defaults, in words that all the vendor's tools read."""
        super().__init__([source], init)
        before, after = element_of(source.type), self.element
        saturate = rule.saturate and after.is_int
        from_unsigned = rule.from_unsigned and before.is_int
        to_unsigned = rule.to_unsigned and after.is_int
        if before.is_int and after.is_int:
            if not saturate or (from_unsigned and after.bits > before.bits):
                to_unsigned = from_unsigned  # nothing is clamped, so the result's sign is moot
            if from_unsigned != to_unsigned:
                self.properties["unsigned_mode"] = UnsignedModeAttr(
                    "ui2si" if from_unsigned else "si2ui"
                )
                from_unsigned = to_unsigned = False
        if from_unsigned or to_unsigned:
            self.properties["cast"] = TypeFnAttr("cast_unsigned")
        if rule.mode != RoundMode.RINT:
            self.properties["round_mode"] = RoundModeAttr(str(rule.mode))
        if saturate:
            self.properties["enable_overflow"] = _FALSE

    @property
    def rule(self) -> CastRule:
        """What the attributes, and any `annotation.mark` on the result, ask for together."""
        if not ((marks := self._marks()) or self.properties):
            return _PLAIN_CAST
        before, after = element_of(self.ins[0].type), self.element
        mode = self.setting("round_mode")
        wraps = mode == "truncwithoverflow"
        saturate = (
            self.properties.get("enable_saturate") == _TRUE
            or (self.properties.get("enable_overflow") == _FALSE and not wraps)
            or marks.get("overflow_mode") == StringAttr("saturate")
        )
        from_unsigned = to_unsigned = self.setting("cast") == "cast_unsigned"
        if before.is_int and after.is_int:
            if (signs := self.setting("unsigned_mode")) != "si2si":
                from_unsigned, to_unsigned = signs.startswith("ui"), signs.endswith("ui")
            from_unsigned |= saturate and marks.get("saturate_src_unsigned") == _TRUE
            to_unsigned |= saturate and marks.get("saturate_dst_unsigned") == _TRUE
        return CastRule(
            RoundMode.TRUNC if wraps else RoundMode(mode),
            saturate and after.is_int,
            from_unsigned and before.is_int,
            to_unsigned and after.is_int,
        )

    def _marks(self) -> dict[str, Attribute]:
        written = self.results[0] if self.results else self.init
        return {
            key: attr
            for use in written.uses
            if use.operation.name == "annotation.mark" and use.index == 0
            for key, attr in use.operation.attributes.items()
        }

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.cast(ins[0], self.element, self.rule)

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        verify_conversion(ins[0], out)
        if fault := cast_fault(element_of(ins[0]), element_of(out), self.rule):
            raise Invalid(fault)
