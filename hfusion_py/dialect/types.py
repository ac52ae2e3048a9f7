"""Between MLIR's types and the compiler's elements and shapes."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeGuard

from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IndexType,
    IntegerType,
    MemRefType,
    Signedness,
    TensorType,
    UnrankedMemRefType,
    UnrankedTensorType,
)
from xdsl.ir import Attribute

from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import ELEMENTS, I64, INT_OF_WIDTH, Element

Shape = tuple[int | None, ...]
"""None stands for a dynamic size."""

INDEX = IndexType()

_MLIR_TYPES: dict[str, Attribute] = {name: getattr(builtin, name) for name in ELEMENTS}
_BY_CLASS: dict[type[Attribute], Element] = {
    IndexType: I64,
    **{type(_MLIR_TYPES[name]): e for name, e in ELEMENTS.items() if e.is_float},
}


def is_shaped(type: Attribute) -> TypeGuard[TensorType[Any] | MemRefType[Any]]:
    """Whether this is a ranked tensor or memref."""
    return type.__class__ is TensorType or type.__class__ is MemRefType


def is_tensor(type: Attribute) -> bool:
    return type.__class__ is TensorType or type.__class__ is UnrankedTensorType


def is_memref(type: Attribute) -> bool:
    return type.__class__ is MemRefType or type.__class__ is UnrankedMemRefType


def is_signless(type: Attribute) -> TypeGuard[IntegerType]:
    return isinstance(type, IntegerType) and type.signedness.data is Signedness.SIGNLESS


def scalar_type(type: Attribute) -> Attribute:
    """The element type of a ranked tensor or memref; any other type itself."""
    scalar: Attribute = type.element_type if is_shaped(type) else type
    return scalar


def find_element(type: Attribute) -> Element | None:
    scalar = scalar_type(type)
    if (element := _BY_CLASS.get(scalar.__class__)) is not None:
        return element
    return INT_OF_WIDTH.get(scalar.width.data) if isinstance(scalar, IntegerType) else None


def element_of(type: Attribute) -> Element:
    """The element of a scalar, tensor or memref type. `index` is i64; `ui8` and `si8` are i8."""
    if (element := find_element(type)) is None:
        if isinstance(type, UnrankedMemRefType | UnrankedTensorType):
            hint = "cast it to one ranked type, or use it only through memref.reinterpret_cast"
            raise HFusionError(f"cannot compile this use of the unranked {type}", hint=hint)
        raise HFusionError(
            f"the type {type} is not supported",
            hint=f"use index, {', '.join(ELEMENTS)}, or a ranked tensor or memref of one of them",
        )
    return element


def mlir_type(element: Element) -> Attribute:
    return _MLIR_TYPES[element.name]


def shape_of(type: Attribute) -> Shape:
    """The sizes of a tensor or memref type; () for a scalar."""
    if not is_shaped(type):
        return ()
    return tuple([None if size.data == DYNAMIC_INDEX else size.data for size in type.shape.data])


def static_sizes(shape: Iterable[int | None]) -> list[int]:
    """A shape as xDSL writes it."""
    return [DYNAMIC_INDEX if size is None else int(size) for size in shape]


def tensor_type(shape: Iterable[int | None], element: Element | Attribute) -> TensorType[Any]:
    return _tensor_type(tuple(shape), as_type(element))


@lru_cache(maxsize=1024)
def _tensor_type(shape: Shape, element: Attribute) -> TensorType[Any]:
    return TensorType(element, static_sizes(shape))


def as_type(element: Element | Attribute) -> Attribute:
    return mlir_type(element) if isinstance(element, Element) else element


def with_element(type: Attribute, element: Element | Attribute) -> Attribute:
    """A scalar or tensor type like `type`, of another element."""
    return tensor_type(shape_of(type), element) if is_shaped(type) else as_type(element)


def shapes_agree(first: Shape, second: Shape) -> bool:
    """Whether two shapes can be the same at run time."""
    return first == second or (
        len(first) == len(second)
        and all(a is None or b is None or a == b for a, b in zip(first, second, strict=True))
    )


def shape_text(shape: Shape) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"
