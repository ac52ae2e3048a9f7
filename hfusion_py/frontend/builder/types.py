"""The types of values: a dtype, which unlike an element has a sign, and a shape of sizes."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import numpy as np

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size, atoms_of, terms_of
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import BY_DTYPE, ELEMENTS, Element

DType = np.dtype[Any]

BOOL, FLOAT32 = np.dtype(np.bool_), np.dtype(np.float32)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
UNSIGNED = {e.unsigned_dtype: e for e in ELEMENTS.values() if e.dtype.kind == "i"}
SUPPORTED = {**BY_DTYPE, **UNSIGNED}


def element_for(dtype: DType) -> Element:
    """The element that holds a dtype's bits."""
    if dtype not in SUPPORTED:
        hint = f"the dtypes are {', '.join(known.name for known in SUPPORTED)}"
        raise HFusionError(f"the dtype {dtype} is not supported", hint=hint)
    return SUPPORTED[dtype]


def index_dtype(count: Size) -> DType:
    """What holds the numbers up to `count`. A vector core is much quicker on 32 bits."""
    return INT32 if isinstance(count, int) and count < 2**31 else INT64


def static(shape: Iterable[object]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)


def _is_declared(size: Size) -> bool:
    """Whether it is a number or a product of names, and so differs from any other such."""
    (_, factor), *others = terms_of(size)
    is_product = factor == 1 and not others and all(atom.name for atom in atoms_of(size))
    return is_product or isinstance(size, int)


def unify(first: Size, second: Size) -> Size | None:
    """The one size that both are, if they can be. Each call checks what building cannot."""
    if first == second or not _is_declared(second):
        return first
    return None if _is_declared(first) else second


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    """Aligns the last axes, and stretches a static 1."""
    joined: Shape = ()
    for shape in shapes:
        sizes = []
        for a, b in zip_longest(joined[::-1], shape[::-1], fillvalue=1):
            if (size := b if a == 1 else a if b == 1 else unify(a, b)) is None:
                dynamic = None in static((a, b))
                hint = "give sizes that are equal one name, or write ?" if dynamic else None
                raise HFusionError(f"the shapes {joined} and {shape} do not broadcast", hint=hint)
            sizes.append(size)
        joined = tuple(sizes[::-1])
    return joined
