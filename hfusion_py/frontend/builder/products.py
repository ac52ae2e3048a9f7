"""Matrix products, and the contractions that come down to them."""

from collections.abc import Hashable, Sequence

from hfusion_py.analysis.sizes import Size, product
from hfusion_py.dialect.upstream import linalg
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import BOOL, FLOAT32, unify
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.builder.windows import Run, all_of, read

Labels = Sequence[Hashable]
"""A name for each axis, as in `einsum`."""

_SHALLOW = 4
"""A product of up to so many terms, or twice as many in a batch, is written out and not left to
BLAS. It then fuses with its neighbours, and a batch needs no call for each matrix."""


def arranged(value: Value, labels: Labels, wanted: Labels) -> Value:
    """Sums over the axes that are not wanted, and puts the others in order."""
    kept = [label for label in labels if label in wanted]
    value = value.reduce("add", [axis for axis, label in enumerate(labels) if label not in kept])
    return value.transpose([kept.index(label) for label in wanted])


def _line(matrix: Value, axis: int, number: int) -> Value:
    window = all_of(matrix)
    return read(matrix, [*window[:axis], Run(number, 1), *window[axis:][1:]])


def contract(a: Value, of_a: Labels, b: Value, of_b: Labels, wanted: Labels) -> Value:
    """Multiplies along the axes that share a label, and sums over those that are not wanted."""
    if a.dtype == BOOL:
        return contract(a.convert(FLOAT32), of_a, b.convert(FLOAT32), of_b, wanted) > 0
    sizes: dict[Hashable, Size] = dict(zip(of_a, a.shape, strict=True))
    for label, size in zip(of_b, b.shape, strict=True):
        if (joined := unify(sizes.get(label, size), size)) is None:
            raise HFusionError(f"cannot multiply arrays of the shapes {a.shape} and {b.shape}")
        for low, high in ((joined, size), (size, joined)):
            a.builder.require(low, high, "the arrays of a product differ in size")
        sizes[label] = joined
    batch = [label for label in wanted if label in of_a and label in of_b]
    rows, columns = ([label for label in wanted if label not in other] for other in (of_b, of_a))
    inner = [label for label in of_a if label in of_b and label not in wanted]

    def merged(*groups: Labels) -> tuple[Size, ...]:
        return tuple(
            product(map(sizes.__getitem__, one)) for one in [batch] * bool(batch) + [*groups]
        )

    a = arranged(a, of_a, batch + rows + inner).reshape(merged(rows, inner))
    b = arranged(b, of_b, batch + inner + columns).reshape(merged(inner, columns))
    shape = merged(rows, columns)
    wide = FLOAT32 if a.element.is_float and a.element.bits < 32 else a.dtype
    if not inner:
        result = a * b
    elif not (rows and columns) and (batch or not (rows or columns)):
        # Many dot products fuse with their neighbours, where BLAS would be called for each.
        terms = a.convert(wide).reshape((*a.shape, 1)) * b.convert(wide).reshape(
            merged([], inner, columns)
        )
        result = terms.reduce("add", [len(shape) - 1]).convert(a.dtype)
    elif isinstance(depth := a.shape[-1], int) and 0 < depth <= _SHALLOW * (1 + bool(batch)):
        left, right = a.convert(wide), b.convert(wide)
        outer = (_line(left, -1, n) * _line(right, -2, n) for n in range(depth))
        result = sum(outer, left.like(0)).convert(a.dtype)
    else:
        op_class = linalg.BatchMatmulOp if batch else linalg.MatmulOp
        result = a.derive(op_class(a.ssa, b.ssa, a.like(0).broadcast_to(shape).tensor), shape)
    order = batch + rows + columns
    return arranged(result.reshape(tuple(sizes[label] for label in order)), order, wanted)
