"""Constants, exact to the bit: between numpy arrays, attributes and MLIR's literals."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    Signedness,
)
from xdsl.ir import Attribute, BuiltinAttribute, ParametrizedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.printer import Printer

from hfusion_py.dialect.interfaces import ByAncestry
from hfusion_py.dialect.types import element_of, is_shaped, scalar_type, shape_of
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.casts import round_float
from hfusion_py.numerics.elements import Array, Element

_LONGEST_LIST = 100
"""Longer constants print as one hexadecimal string, as in MLIR."""

_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,32}|[0-9]{1,40})")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]+)?")
_ATOM = re.compile(r"[^\s\[\],]+")


@irdl_attr_definition
class DenseAttr(ParametrizedAttribute, BuiltinAttribute, metaclass=ByAncestry):
    """`dense<...> : type`, in which a splat takes the room of one element.

    With a scalar type it holds a NaN whose bits xDSL's FloatAttr would change.
    """

    name = "dense"

    type: Attribute
    data: BytesAttr

    @property
    def array(self) -> Array:
        """Read-only; 0-d for a splat."""
        flat = np.frombuffer(self.data.data, element_of(self.type).dtype)
        return flat.reshape(() if flat.size == 1 else _static_shape(self.type))

    @property
    def literal(self) -> str:
        return _literal_text(self.array, self.type)

    def print_builtin(self, printer: Printer) -> None:
        literal = self.literal
        printer.print_string(f"dense<{literal}> : " if is_shaped(self.type) else f"{literal} : ")
        printer.print_attribute(self.type)


def constant_attr(value: ArrayLike, type: Attribute) -> Attribute:
    """`value` as a constant of `type`. Integers keep their low bits; floats round to nearest."""
    element = element_of(type)
    array = _as_element(value, element)
    if is_shaped(type):
        return _dense(array, type)
    if isinstance(type, IntegerType | IndexType):
        return IntegerAttr(_integer(array.reshape(()), type), type)
    assert isinstance(type, AnyFloat)
    with np.errstate(invalid="ignore"):
        attr = FloatAttr(float(array.reshape(())), type)
    exact = type.pack([attr.value.data]) == array.tobytes()
    return attr if exact else DenseAttr(type, BytesAttr(array.tobytes()))


def constant_array(attr: Attribute) -> Array:
    """The value of a constant attribute; 0-d for a scalar or a splat."""
    match attr:
        case DenseAttr():
            return attr.array
        case IntegerAttr():
            return _as_element(attr.value.data, element_of(attr.type))
        case FloatAttr():
            packed = attr.type.pack([attr.value.data])
            return np.frombuffer(packed, element_of(attr.type).dtype).reshape(())
    raise HFusionError(f"{attr} is not a number or a dense constant")


def from_stock_dense(attr: DenseIntOrFPElementsAttr[Any]) -> DenseAttr:
    element = element_of(attr.type)
    flat = np.frombuffer(attr.data.data, np.uint8 if element.is_bool else element.dtype)
    return _dense(flat.astype(element.dtype).reshape(_static_shape(attr.type)), attr.type)


def read_scalar(literal: str, type: Attribute) -> Attribute:
    return constant_attr(_read_numbers([literal], type), type)


def read_dense(literal: str, type: Attribute) -> DenseAttr:
    """The constant `dense<literal> : type`."""
    shape = _static_shape(type)
    if literal.startswith('"'):
        return _dense(_read_hex(literal, element_of(type), shape), type)
    atoms = _ATOM.findall(literal)
    if atoms == [literal]:
        return _dense(_read_numbers(atoms, type).reshape(()), type)
    if len(atoms) != prod(shape):
        raise HFusionError(f"the literal has {len(atoms)} elements, but {type} has {prod(shape)}")
    if atoms and "".join(_ATOM.sub("x", literal).split()) != _nest(["x"] * len(atoms), shape, ","):
        raise HFusionError(f"the brackets of the literal do not give the shape of {type}")
    return _dense(_read_numbers(atoms, type).reshape(shape), type)


def read_blob(literal: str, type: Attribute) -> DenseAttr:
    """A `dense_resource`: four bytes of alignment, then the elements, a byte for an i1."""
    element, shape, data = element_of(type), _static_shape(type), _hex_bytes(literal)[4:]
    if data.size != prod(shape) * element.bytes:
        raise HFusionError(f"the resource has {data.size} bytes, which do not make a {type}")
    return _dense((data != 0 if element.is_bool else data.view(element.dtype)).reshape(shape), type)


def _static_shape(type: Attribute) -> tuple[int, ...]:
    shape = shape_of(type)
    if None in shape:
        raise HFusionError(f"a constant needs a static shape, not {type}", hint="use linalg.fill")
    return tuple(size for size in shape if size is not None)


def _dense(array: Array, type: Attribute) -> DenseAttr:
    shape = _static_shape(type)
    if array.ndim and array.shape != shape:
        raise HFusionError(f"an array of shape {array.shape} is not a constant of {type}")
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    if prod(shape) == 0:
        bits = bits[:0]
    elif (bits == bits[0]).all():
        bits = bits[:1]
    return DenseAttr(type, BytesAttr(bits.tobytes()))


def _as_element(value: ArrayLike, element: Element) -> Array:
    if isinstance(value, int) and element.is_int:
        low_bits = value & ((1 << element.bits) - 1)
        return np.array(low_bits, element.unsigned_dtype).view(element.dtype)
    array = np.asarray(value)
    if array.dtype == element.dtype:
        return array
    with np.errstate(all="ignore"):
        if element.is_int:
            return array.astype(element.dtype)
        return round_float(array.astype(np.float64).reshape(-1), element).reshape(array.shape)


def _is_unsigned(type: Attribute) -> bool:
    return isinstance(type, IntegerType) and type.signedness.data is Signedness.UNSIGNED


def _integer(number: Array, type: Attribute) -> int:
    return int(number.view(f"u{number.itemsize}") if _is_unsigned(type) else number)


def _read_numbers(atoms: Sequence[str], type: Attribute) -> Array:
    element, scalar = element_of(type), scalar_type(type)
    if element.is_int:
        bits = [_read_integer(atom, scalar, element.bits) for atom in atoms]
        return np.array(bits, element.unsigned_dtype).view(element.dtype)
    patterns = {i: atom for i, atom in enumerate(atoms) if not _DECIMAL.fullmatch(atom)}
    floats = _as_element([0.0 if i in patterns else float(a) for i, a in enumerate(atoms)], element)
    for i, atom in patterns.items():
        if not atom.startswith("0x"):
            raise HFusionError(
                f"'{atom[:40]}' is not a literal of {scalar}",
                hint="a float needs a point, as in 1.0 or 1.0e-5; write inf and NaN as their "
                "bits, as in 0x7F800000",
            )
        floats.view(element.unsigned_dtype)[i] = _read_integer(atom, scalar, element.bits)
    return floats


def _read_integer(atom: str, type: Attribute, bits: int) -> int:
    """The bit pattern of an integer literal."""
    if bits == 1 and atom in ("true", "false"):
        return atom == "true"
    if not _INTEGER.fullmatch(atom):
        raise HFusionError(f"'{atom[:40]}' is not a literal of {type}")
    value = int(atom, 16 if "x" in atom else 10)
    if not (0 if _is_unsigned(type) else -(1 << (bits - 1))) <= value < 1 << bits:
        raise HFusionError(f"{atom} is out of range for {type}")
    return value & ((1 << bits) - 1)


def _hex_bytes(literal: str) -> Array:
    if not re.fullmatch(r'"0x[0-9a-fA-F]*"', literal) or len(literal) % 2:
        raise HFusionError('expected a string of hexadecimal bytes, as in "0x0000803F"')
    return np.frombuffer(bytes.fromhex(literal[3:-1]), np.uint8)


def _read_hex(literal: str, element: Element, shape: tuple[int, ...]) -> Array:
    data, count = _hex_bytes(literal), prod(shape)
    if element.is_bool:  # eight to a byte; one byte of equal bits is a splat
        if data.size == 1 and data[0] in (0, 0xFF):
            return np.array(data[0] != 0)
        if data.size == (count + 7) // 8:
            return np.unpackbits(data, count=count, bitorder="little").view(bool).reshape(shape)
    elif data.size in (element.bytes, count * element.bytes):
        return data.view(element.dtype).reshape(() if data.size == element.bytes else shape)
    raise HFusionError(f"{data.size} bytes do not make {count} elements of {element}")


def _literal_text(array: Array, type: Attribute) -> str:
    element = element_of(type)
    if array.size > _LONGEST_LIST:
        data = np.packbits(array, bitorder="little") if element.is_bool else array
        return f'"0x{data.tobytes().hex().upper()}"'
    flat, scalar = array.reshape(-1), scalar_type(type)
    atoms = [_number_text(flat[i, ...], scalar, element) for i in range(flat.size)]
    return _nest(atoms, array.shape, ", ") if atoms else ""


def _number_text(number: Array, type: Attribute, element: Element) -> str:
    if element.is_bool:
        return "true" if number else "false"
    if element.is_int:
        return str(_integer(number, type))
    with np.errstate(invalid="ignore"):
        value = float(number)
    if not np.isfinite(value):
        return f"0x{int(number.view(element.unsigned_dtype)):0{2 * element.bytes}X}"
    short = f"{value:.6e}"
    if _as_element(float(short), element) == number:
        return short
    return f"{value:.16e}" if element.bits == 64 else f"{value:.8e}"


def _nest(atoms: list[str], shape: Sequence[int], comma: str) -> str:
    for size in reversed(shape):
        atoms = [f"[{comma.join(atoms[i : i + size])}]" for i in range(0, len(atoms), size)]
    return atoms[0]
