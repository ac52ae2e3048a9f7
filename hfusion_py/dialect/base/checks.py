"""The checks that verifiers share. Each raises `Invalid`, with a hint where there is a fix."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType, i1
from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.dialect.attributes import atomic_function, how_to_write
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.types import (
    INDEX,
    Shape,
    element_of,
    is_memref,
    is_shaped,
    is_signless,
    is_tensor,
    scalar_type,
    shape_of,
    shape_text,
    shapes_agree,
)
from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.numerics.reductions import LOG_ADD, REDUCERS


class TypeFamily(NamedTuple):
    """A family of scalar types."""

    description: str
    holds: Callable[[Attribute], bool]

    def verify(self, type: Attribute, hint: str | None = None) -> None:
        if is_memref(type) or not self.holds(scalar_type(type)):
            raise Invalid(f"expected {self.description} or a tensor of them, not {type}", hint)


FLOAT = TypeFamily("floats", lambda type: isinstance(type, AnyFloat))
SIZED_INT = TypeFamily("signless integers", is_signless)
INT = TypeFamily("signless integers", lambda type: is_signless(type) or isinstance(type, IndexType))
SIZED = TypeFamily(
    "signless integers or floats", lambda type: is_signless(type) or FLOAT.holds(type)
)


def verify_type(type: Attribute, expected: Attribute) -> None:
    if type is not expected and type != expected:
        raise Invalid(f"expected the type {expected}, not {type}")


# For a function on the wrong kind of element, the one that does its job on the right kind.
_COUNTERPARTS = {
    "maxf": "max_signed",
    "maxnumf": "max_signed",
    "minf": "min_signed",
    "minnumf": "min_signed",
    "powf": "powi",
    "powi": "powf",
    "absi": "abs",
    "divfhp": "div",
    "div_unsigned": "div",
    "modui": "mod",
    "shli": "ldexp",
    "ldexp": "shli",
    "vult": "vlt",
    "vule": "vle",
    "vugt": "vgt",
    "vuge": "vge",
}
_BITWISE = ("vand", "vor", "vxor", "vnot", "shrsi", "shrui")


def results_for(inits: Iterable[SSAValue]) -> list[Attribute]:
    """An op has one result for each tensor among its `outs`."""
    return [init.type for init in inits if is_tensor(init.type)]


def verify_destinations(op: Operation, ins: Sequence[SSAValue], inits: Sequence[SSAValue]) -> None:
    """The rules of every op with `ins` and `outs`."""
    for init in inits:
        if not is_shaped(init.type):
            raise Invalid(f"outs must be a ranked tensor or memref, not {init.type}")
    types = [value.type for value in (*ins, *inits)]
    if any(map(is_memref, types)) and any(map(is_tensor, types)):
        raise Invalid("mixes tensors and memrefs", "make all shaped operands of one kind")
    expected = results_for(inits)
    if [result.type for result in op.results] != expected:
        if not expected:
            raise Invalid("has no result on memrefs", "remove the result and its '-> type'")
        raise Invalid(f"the result must have the type of outs, {', '.join(map(str, expected))}")


def verify_shape(value: SSAValue, expected: Shape) -> None:
    if not is_shaped(value.type) or not shapes_agree(shape_of(value.type), expected):
        raise Invalid(f"expected the shape {shape_text(expected)}, not {value.type}")


def verify_like(value: SSAValue, model: SSAValue, shape: Shape | None = None) -> None:
    """That `value` has the elements of `model`, and `shape` or else its shape."""
    verify_shape(value, shape_of(model.type) if shape is None else shape)
    verify_same_elements(scalar_type(model.type), scalar_type(value.type))


def verify_condition(scalar: Attribute) -> None:
    if scalar != i1:
        raise Invalid(f"the condition must be i1, not {scalar}", "make it with hfusion.compare")


def verify_mask(mask: SSAValue | None, masked: SSAValue) -> None:
    if mask is not None:
        verify_shape(mask, shape_of(masked.type))
        if not is_signless(scalar_type(mask.type)):
            raise Invalid(f"a mask must be of signless integers, not {mask.type}")


def verify_axis(axis: int, value: SSAValue) -> None:
    if not 0 <= axis < len(shape_of(value.type)):
        raise Invalid(f"{value.type} has no dimension {axis}")


def verify_atomic_kind(kind: str, scalar: Attribute, *, in_scatter: bool = False) -> None:
    if kind == "mul" and not in_scatter:
        raise Invalid("atomic_kind 'mul' is only for hfusion.scatter")
    if kind == "cas":
        raise Invalid("atomic_kind 'cas' needs an expected value", "write hfusion.atomic_cas")
    function = atomic_function(kind, element_of(scalar))
    if function and not FUNCTIONS[function].accepts(element_of(scalar)):
        message = f"atomic_kind '{kind}' is not defined on {scalar}"
        raise Invalid(message, "floats have add, max and min")


def verify_function(function: str, element: Element, written: str | None = None) -> None:
    if FUNCTIONS[function].accepts(element):
        return
    other = _COUNTERPARTS.get(function)
    if other and FUNCTIONS[other].accepts(element):
        hint = f"on {element}, write {how_to_write(other)}"
    elif function in _BITWISE and element.is_float:
        hint = f"it works on integers: hfusion.bitcast the operands to i{element.bits} first"
    else:
        kind = "a float" if element.is_int else "an integer"
        hint = f"it computes in the type of outs: make that {kind} type"
    raise Invalid(f"'{written or function}' is not defined on {element}", hint)


def verify_reducer(function: str, element: Element, *, scans: bool = False) -> None:
    if scans and function == LOG_ADD and element.is_float:
        return
    if function not in REDUCERS or not FUNCTIONS[function].accepts(element):
        raise Invalid(f"'{function}' does not combine {element} values")


def verify_arithmetic_type(type: Attribute) -> None:
    scalar = scalar_type(type)
    if isinstance(scalar, IndexType):
        raise Invalid("cannot compute on index", "convert to i64 first, with hfusion.cast")
    verify_signless(scalar)


def verify_signless(scalar: Attribute) -> None:
    if isinstance(scalar, IntegerType) and not is_signless(scalar):
        raise Invalid(
            f"cannot compute on {scalar}",
            f"integers are signless: write i{scalar.bitwidth}, and choose an unsigned function "
            "or cast_unsigned where the sign matters",
        )


def verify_conversion(source: Attribute, to: Attribute) -> None:
    """That one scalar type converts to another."""
    first, second = element_of(source), element_of(to)
    if source is to or source == to:
        return
    verify_signless(source)
    verify_signless(to)
    if to == INDEX:
        raise Invalid(f"cannot convert {source} to index", "use arith.index_cast")
    if source == INDEX and second.is_float:
        raise Invalid(f"cannot convert index to {to} in one step", "cast to i64 first")
    if first.is_float and second.is_float and first.bits == second.bits:
        raise Invalid(f"cannot convert {source} to {to} in one step", "cast to f32 first")


def verify_same_width(source: Attribute, to: Attribute) -> None:
    verify_arithmetic_type(source)
    verify_arithmetic_type(to)
    if element_of(source).bits != element_of(to).bits:
        raise Invalid(f"{source} and {to} must have the same width", "hfusion.cast converts values")


def verify_same_elements(*types: Attribute) -> None:
    element_of(types[0])
    for type in types[1:]:
        if type is not types[0] and type != types[0]:
            raise Invalid(
                f"the element types {types[0]} and {type} must be the same",
                "convert one with hfusion.cast",
            )


def verify_indices(indices: SSAValue) -> None:
    if scalar_type(indices.type) == i1 or not element_of(indices.type).is_int:
        raise Invalid(f"the indices must be integers, not {indices.type}")
