"""A tensor as a region sees it: with its axes in the order that they have in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hfusion_py.torch.symbols import Expr, expr_of, hint


class Layout(NamedTuple):
    """It is read off one example. Each call checks its tensor, and copies one that differs."""

    dtype: Any
    shape: tuple[Expr, ...]
    order: tuple[int, ...]
    """The axes, outermost first."""
    steps: tuple[int | None, ...]
    """Their strides: 0 for an axis that is expanded, and None where it leaves no gap."""

    @staticmethod
    def of(example: Any, *, may_expand: bool = True) -> "Layout":
        """Dense where no memref type has the strides, or where one is 0 and it may not expand."""
        shape, strides = tuple(map(expr_of, example.shape)), example.stride()
        order = list(range(len(shape)))
        moving = [a for a in order if shape[a] != 1 and hint(strides[a]) and 0 not in shape]
        for place, axis in zip(
            moving, sorted(moving, key=lambda a: -hint(strides[a])), strict=True
        ):
            order[place] = axis
        steps, reach, dense = list[int | None](), 1, False
        for axis in reversed(order):
            stride = hint(strides[axis])
            if shape[axis] == 1 or 0 in shape or stride == reach:
                steps.append(None)
            elif stride == 0 or (stride > reach and isinstance(expr_of(strides[axis]), int)):
                steps.append(stride)
            else:
                steps.append(None)
                dense = True
            reach = stride * hint(example.shape[axis]) if axis in moving else reach
        steps = [None] * len(shape) if dense or (0 in steps and not may_expand) else steps[::-1]
        return Layout(example.dtype, shape, tuple(order), tuple(steps))

    def in_memory(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        """The sizes of the memory that holds a tensor of this shape."""
        pairs = zip(self.order, self.steps, strict=True)
        return tuple(1 if step == 0 else shape[axis] for axis, step in pairs)

    def memory_strides(self, shape: Sequence[Any]) -> list[Any]:
        strides, reach = [], 1
        for size, step in zip(self.in_memory(shape)[::-1], self.steps[::-1], strict=True):
            strides.append(step or reach)
            reach = strides[-1] * (size or 1)
        return strides[::-1]

    def strides(self, shape: Sequence[int]) -> tuple[int, ...]:
        """As torch lists them."""
        found = zip(self.order, self.steps, self.memory_strides(shape), strict=True)
        return tuple(0 if step == 0 else stride for _, step, stride in sorted(found))

    @property
    def declared(self) -> list[int | None] | None:
        """The strides of its memref type, if it has gaps."""
        if not any(self.steps):
            return None
        return [n if isinstance(n, int) else None for n in self.memory_strides(self.shape)]
