"""Binary search, as a fixed chain of gathers."""

import numpy as np

from hfusion_py.frontend.builder.indexing import gather
from hfusion_py.frontend.builder.types import FLOAT32, INT32, INT64
from hfusion_py.frontend.builder.values import Value, size_value

_LONGEST = (1 << 30) - 1


def _ranks(x: Value) -> Value:
    """Integers in the order of a sort. Ascend fuses only integer ops into the index of a gather."""
    if not x.is_float:
        return x.convert(INT32) if x.element.bits < 32 else x
    x = x.convert(FLOAT32) if x.element.bits < 32 else x
    bits = x.bitcast(INT32 if x.dtype == FLOAT32 else INT64)
    largest = np.iinfo(bits.dtype).max
    return x.equals(x).select((bits < 0).select(0 - (bits & largest), bits), largest)


def search_sorted(rows: Value, values: Value, right: bool) -> Value:
    """As i32, how many elements of its sorted row are below each value, or with `right` not above.

    The ranks are the same, and the axes before the last broadcast.
    """
    length, axis = rows.shape[-1], len(rows.shape) - 1
    rows.builder.require(length, _LONGEST, f"a sorted row has over {_LONGEST} elements")
    rows, values, end = _ranks(rows), _ranks(values), size_value(rows.builder, length, INT32)
    count = end.like(0).broadcast_to(values.shape)
    for bit in reversed(range((length if isinstance(length, int) else _LONGEST).bit_length())):
        further = (count + (1 << bit)).apply("minf", end)
        last = gather(rows, further - 1, axis, "keep", rows.like(0))
        count = (last <= values if right else last < values).select(further, count)
    return count
