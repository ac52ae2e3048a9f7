"""The attributes of the hfusion, linalg, arith and hacc dialects."""

from functools import cache
from typing import ClassVar

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from hfusion_py.dialect.base.faults import Invalid, Unreadable
from hfusion_py.dialect.interfaces import ByAncestry
from hfusion_py.errors import did_you_mean
from hfusion_py.numerics.elements import Element


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


class KeywordAttr(Data[str], metaclass=ByAncestry):
    """One word out of `CHOICES`, as in `#hfusion.round_mode<rint>`. It is read in either case."""

    CHOICES: ClassVar[tuple[str, ...]]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return cls.parse_word(parser)

    @classmethod
    def parse_word(cls, parser: AttrParser) -> str:
        span = parser._current_token.span
        word = parser.parse_identifier()
        for spelling in (word, word.lower(), word.upper()):
            if spelling in cls.CHOICES:
                return spelling
        raise Unreadable(span, f"#{cls.name} has no value '{word}'", cls._hint(word.lower()))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")

    def verify(self) -> None:
        if self.data not in self.CHOICES:
            raise Invalid(f"#{self.name} has no value '{self.data}'", self._hint(self.data))

    @classmethod
    def _hint(cls, word: str) -> str:
        if cls in FUNCTION_OPS:
            for spelling in (word, _OTHER_NAMES.get(word, word), f"v{word}"):
                if written := how_to_write(spelling):
                    return f"write {written}"
        return did_you_mean(word, cls.CHOICES) or f"the values are {', '.join(cls.CHOICES)}"


@cache
def keyword(kind: type[KeywordAttr], word: str) -> KeywordAttr:
    """One shared attribute per word: the printer and the verifier remember them by identity."""
    return kind(word)


class UnaryFnAttr(KeywordAttr):
    name = "hfusion.unary_fn"
    CHOICES = words("""
        relu sqrt rsqrt rec vnot tanh sin cos atan tan absi erf log2 log10 log1p exp2 expm1 ilogb
        asin acos asinh acosh atanh sinh cosh lgamma nearbyint sign""")


GUIDE_FUNCTIONS = {"vadd": "add", "vsub": "sub", "vmul": "mul", "vdiv": "div"}
"""The vendor's guide gives hfusion these functions, which are really linalg's."""


class BinaryFnAttr(KeywordAttr):
    name = "hfusion.binary_fn"
    CHOICES = words("""
        vor vand vxor minf maxf powf mod modui shli shrsi shrui ldexp ceildivsi ceildivui
        floordivsi powi minnumf maxnumf atan2 divfhp copysign gcd vadd vsub vmul vdiv""")


class TernaryFnAttr(KeywordAttr):
    name = "hfusion.ternary_fn"
    CHOICES = words("select fma")


class CompareFnAttr(KeywordAttr):
    name = "hfusion.compare_fn"
    CHOICES = words("veq vne vle vlt vge vgt vule vult vuge vugt")


class TypeFnAttr(KeywordAttr):
    name = "hfusion.type_fn"
    CHOICES = words("cast_signed cast_unsigned bitcast")


class RoundModeAttr(KeywordAttr):
    name = "hfusion.round_mode"
    CHOICES = words("rint round floor ceil trunc odd truncwithoverflow")


class UnsignedModeAttr(KeywordAttr):
    name = "hfusion.unsigned_mode"
    CHOICES = words("si2si si2ui ui2si ui2ui")


@irdl_attr_definition
class AtomicKindAttr(KeywordAttr):
    name = "hfusion.atomic_kind"
    CHOICES = words("none add max min and or xor cas xchg umax umin mul")


# The function that each atomic kind combines with: on integers, on floats.
_ATOMIC_FUNCTIONS = {
    "add": ("add", "add"),
    "mul": ("mul", "mul"),  # Ours, and only for `hfusion.scatter`.
    "max": ("max_signed", "maxf"),
    "min": ("min_signed", "minf"),
    "umax": ("max_unsigned", "max_unsigned"),
    "umin": ("min_unsigned", "min_unsigned"),
    "and": ("vand", "vand"),
    "or": ("vor", "vor"),
    "xor": ("vxor", "vxor"),
}


def atomic_function(kind: str, element: Element) -> str | None:
    """The function `f` in `old = f(old, new)`; None where the new value replaces the old."""
    functions = _ATOMIC_FUNCTIONS.get(kind)
    return None if functions is None else functions[element.is_float]


def atomic_kind_of(function: str) -> str:
    for kind, functions in _ATOMIC_FUNCTIONS.items():
        if function in functions:
            return kind
    raise Invalid(f"no atomic kind combines with '{function}'")


@irdl_attr_definition
class ArgKindAttr(KeywordAttr):
    name = "hfusion.reduce_with_index_kind"
    CHOICES = words("min max minui maxui")


@irdl_attr_definition
class CacheModifierAttr(KeywordAttr):
    name = "hfusion.cache_modifier"
    CHOICES = words("none ca cg wb cs wt cv")


@irdl_attr_definition
class EvictionPolicyAttr(KeywordAttr):
    name = "hfusion.eviction_policy"
    CHOICES = words("EvictNormal EvictFirst EvictLast")


class FusionKindAttr(KeywordAttr):
    name = "hfusion.fusion_kind"
    CHOICES = words("""
        PURE_ELEMWISE ANY_PB LAST_AXIS_PBR ANY_PBR SINGLE_CUBE SHALLOW_CV SHALLOW_VV MIX_CV MIX_C2
        UNKNOWN""")


class LinalgUnaryFnAttr(KeywordAttr):
    name = "linalg.unary_fn"
    CHOICES = words("exp log abs ceil floor negf reciprocal round sqrt rsqrt square tanh erf")


class LinalgBinaryFnAttr(KeywordAttr):
    name = "linalg.binary_fn"
    CHOICES = words("""
        add sub mul div div_unsigned max_signed min_signed max_unsigned min_unsigned powf""")


class ElementwiseKindAttr(KeywordAttr):
    name = "linalg.elementwise_kind"
    CHOICES = (*LinalgUnaryFnAttr.CHOICES, *LinalgBinaryFnAttr.CHOICES, "select")


class LinalgTypeFnAttr(KeywordAttr):
    name = "linalg.type_fn"
    CHOICES = words("cast_signed cast_unsigned")


class IteratorTypeAttr(KeywordAttr):
    name = "linalg.iterator_type"
    CHOICES = words("parallel reduction gather")


class FunctionKindAttr(KeywordAttr):
    name = "hacc.function_kind"
    CHOICES = words("HOST DEVICE")


class FlagsAttr(KeywordAttr):
    """Several words out of `CHOICES`. Flags only permit rewrites, so they are kept and unused."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        flags = parser.parse_comma_separated_list(
            parser.Delimiter.ANGLE, lambda: cls.parse_word(parser)
        )
        return ",".join(flags)

    def verify(self) -> None:
        if not set(self.data.split(",")).issubset(self.CHOICES):
            raise Invalid(f"#{self.name} takes flags out of {', '.join(self.CHOICES)}")


class FastMathAttr(FlagsAttr):
    name = "arith.fastmath"
    CHOICES = words("none reassoc nnan ninf nsz arcp contract afn fast")


class OverflowAttr(FlagsAttr):
    name = "arith.overflow"
    CHOICES = words("none nsw nuw")


class VerbatimAttr(Data[str]):
    """An attribute that means nothing to us, kept as it was written, angle brackets included."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        if parser._current_token.text != "<":
            return ""
        return f"<{parser._parse_dialect_symbol_body()}>"

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data, indent=0)


@cache
def verbatim_attr(name: str) -> type[VerbatimAttr]:
    """The class of the attribute `#name<...>`."""
    return type("VerbatimAttr", (VerbatimAttr,), {"name": name})


FUNCTION_OPS: dict[type[KeywordAttr], tuple[str, str]] = {
    UnaryFnAttr: ("hfusion.elemwise_unary", "fun"),
    BinaryFnAttr: ("hfusion.elemwise_binary", "fun"),
    CompareFnAttr: ("hfusion.compare", "compare_fn"),
    TernaryFnAttr: ("hfusion.elemwise_ternary", "fun"),
    LinalgUnaryFnAttr: ("linalg.elemwise_unary", "fun"),
    LinalgBinaryFnAttr: ("linalg.elemwise_binary", "fun"),
}
"""The op and the key under which each attribute names a function."""

_OTHER_NAMES = {
    **GUIDE_FUNCTIONS,
    "max": "max_signed",
    "min": "min_signed",
    "pow": "powf",
    "power": "powf",
    "neg": "negf",
    "ln": "log",
}


def how_to_write(function: str) -> str | None:
    """The op and attribute that compute `function`, for a hint."""
    function = GUIDE_FUNCTIONS.get(function, function)
    for attr, (op, key) in FUNCTION_OPS.items():
        if function in attr.CHOICES:
            return f"{op} {{{key} = #{attr.name}<{function}>}}"
    return None
