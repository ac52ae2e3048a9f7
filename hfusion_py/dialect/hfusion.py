"""The `hfusion` dialect."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Self, cast

from xdsl.dialects.builtin import IndexType, IntegerAttr, StringAttr, i1
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffectKind

from hfusion_py.dialect import atomics, debugging, formula_ops, indirect, linalg, moves, syntax
from hfusion_py.dialect.attributes import (
    GUIDE_FUNCTIONS,
    ArgKindAttr,
    CacheModifierAttr,
    EvictionPolicyAttr,
    TernaryFnAttr,
    atomic_function,
    how_to_write,
)
from hfusion_py.dialect.attributes import AtomicKindAttr as AtomicKindAttr
from hfusion_py.dialect.attributes import BinaryFnAttr as BinaryFnAttr
from hfusion_py.dialect.attributes import CompareFnAttr as CompareFnAttr
from hfusion_py.dialect.attributes import FusionKindAttr as FusionKindAttr
from hfusion_py.dialect.attributes import RoundModeAttr as RoundModeAttr
from hfusion_py.dialect.attributes import TypeFnAttr as TypeFnAttr
from hfusion_py.dialect.attributes import UnaryFnAttr as UnaryFnAttr
from hfusion_py.dialect.attributes import UnsignedModeAttr as UnsignedModeAttr
from hfusion_py.dialect.effects import Effects, OperandEffects
from hfusion_py.dialect.elementwise import V
from hfusion_py.dialect.faults import Invalid
from hfusion_py.dialect.formula_ops import IsFiniteOp as IsFiniteOp
from hfusion_py.dialect.formula_ops import IsInfOp as IsInfOp
from hfusion_py.dialect.formula_ops import IsNanOp as IsNanOp
from hfusion_py.dialect.indexing import GatherOp as GatherOp
from hfusion_py.dialect.indexing import ScatterOp as ScatterOp
from hfusion_py.dialect.interfaces import Pattern
from hfusion_py.dialect.ordering import ArgReduceOp as ArgReduceOp
from hfusion_py.dialect.ordering import CummaxOp as CummaxOp
from hfusion_py.dialect.ordering import CumminOp as CumminOp
from hfusion_py.dialect.ordering import CumprodOp as CumprodOp
from hfusion_py.dialect.ordering import CumsumOp as CumsumOp
from hfusion_py.dialect.ordering import ScanOp as ScanOp
from hfusion_py.dialect.ordering import SortOp as SortOp
from hfusion_py.dialect.pairs import WideProductOp
from hfusion_py.dialect.structured import (
    CopyingOp,
    DestinationOp,
    FunctionOp,
    SelectingOp,
    StructuredOp,
    results_for,
    verify_arithmetic_type,
    verify_atomic_kind,
    verify_conversion,
    verify_destinations,
    verify_function,
    verify_same_elements,
    verify_same_width,
)
from hfusion_py.dialect.types import element_of, is_signless, scalar_type, shape_of
from hfusion_py.numerics.casts import cast_fault
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode

_TRUE, _FALSE = IntegerAttr.from_bool(True), IntegerAttr.from_bool(False)


class ElemwiseUnaryOp(FunctionOp):
    name = "hfusion.elemwise_unary"
    ARITY = 1
    PROPERTIES = {"fun": UnaryFnAttr, "cast": TypeFnAttr}
    DEFAULTS = {"fun": "sqrt", "cast": "cast_signed"}
    ALIASES = {"unary_fn": "fun"}


class ElemwiseBinaryOp(FunctionOp):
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


class ElemwiseTernaryOp(FunctionOp):
    """`fma` is `x * y + z`, rounded once. `select` is `x ? y : z`, and does not convert `x`."""

    name = "hfusion.elemwise_ternary"
    ARITY = 3
    PROPERTIES = {"fun": TernaryFnAttr, "cast": TypeFnAttr}
    DEFAULTS = {"fun": "fma", "cast": "cast_signed"}
    ALIASES = {"ternary_fn": "fun"}

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        if self.fun == "select" and not self.element.is_bool:
            return emit.apply("select", ins[0], *self.converted(emit, ins[1:]))
        return super().expand(emit, ins)

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        if self.fun == "select" and out != i1:
            if ins[0] != i1:
                hint = "make it with hfusion.compare"
                raise Invalid(f"the condition must be i1, not {ins[0]}", hint)
            ins = ins[1:]
        super().verify_elements(ins, out)


class CompareOp(StructuredOp):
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
    name = "hfusion.select"


class LoadOp(CopyingOp):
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
    """`expand` gives the value to store. An atomic store combines it with what `outs` holds."""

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
    name = "hfusion.bitcast"

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.bitcast(ins[0], self.element)

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        verify_same_width(ins[0], out)


class CastOp(StructuredOp):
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

    def __init__(self, source: SSAValue, init: SSAValue, rule: CastRule = CastRule()) -> None:  # noqa: B008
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
        before, after = element_of(self.ins[0].type), self.element
        marks = self._marks()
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


MulExtOp = syntax.declare(WideProductOp, "MulExtOp", "hfusion.mulext", UNSIGNED=False)
MulExtUIOp = syntax.declare(WideProductOp, "MulExtUIOp", "hfusion.mulextui", UNSIGNED=True)


@irdl_op_definition
class ArangeOp(DestinationOp):
    """Each element is `offset` plus the sum of its indices times `strides`."""

    name = "hfusion.arange"

    offset = opt_operand_def(IndexType)
    strides = var_operand_def(IndexType)
    init = operand_def()
    res = var_result_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def pattern(self) -> Pattern:
        return Pattern.VIEW

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return ()

    def __init__(
        self, strides: Sequence[SSAValue], init: SSAValue, offset: SSAValue | None = None
    ) -> None:
        super().__init__(operands=[offset, strides, init], result_types=[results_for([init])])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        offset = None
        if parser.parse_optional_keyword("offset"):
            with parser.in_square_brackets():
                offset = parser.parse_operand(IndexType())
        parser.parse_keyword("strides")
        strides = syntax.parse_indices(parser, parser.Delimiter.SQUARE)
        attributes = parser.parse_optional_attr_dict()
        inits = syntax.parse_group(parser, "outs")
        if len(inits) != 1:
            parser.raise_error("expected one destination, as in outs(%init : type)")
        types = syntax.parse_arrow_types(parser) or results_for(inits)
        return cls.build(
            operands=[offset, strides, inits[0]], result_types=[types], attributes=attributes
        )

    def print(self, printer: Printer) -> None:
        if self.offset:
            printer.print_string(" offset")
            syntax.print_mixed(printer, [self.offset])
        printer.print_string(" strides")
        syntax.print_mixed(printer, self.strides)
        printer.print_op_attributes(self.attributes)
        syntax.print_group(printer, "outs", [self.init])
        syntax.print_arrow_types(printer, self.result_types)

    def verify_(self) -> None:
        verify_destinations(self, [], [self.init])
        if len(self.strides) != (rank := len(shape_of(self.init.type))):
            raise Invalid(f"needs one stride per dimension: {rank}, not {len(self.strides)}")
        if not is_signless(scalar := scalar_type(self.init.type)):
            raise Invalid(f"makes integers, not {scalar}", "make i32 or i64, then hfusion.cast")


HFusion = syntax.dialect_of(
    "hfusion",
    ChainMap(globals(), *map(vars, (atomics, debugging, formula_ops, indirect, moves))),
    CacheModifierAttr,
    EvictionPolicyAttr,
    UnaryFnAttr,
    BinaryFnAttr,
    TernaryFnAttr,
    CompareFnAttr,
    TypeFnAttr,
    RoundModeAttr,
    UnsignedModeAttr,
    AtomicKindAttr,
    ArgKindAttr,
    FusionKindAttr,
)
