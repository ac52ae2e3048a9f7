"""The rules of pads that repeat elements, by reflection or from the edge, with gradients."""

from functools import partial
from typing import Any

from hfusion_py.frontend.builder.sliding import Listed, along, repeating_pad
from hfusion_py.frontend.builder.values import Value, size_value
from hfusion_py.frontend.builder.windows import all_of, pad, read, sliced
from hfusion_py.torch.rules.table import Call, rule
from hfusion_py.torch.rules.windows import counter_for, sum_windows


def _repeating_pad(mode: str, call: Call, x: Value, widths: list[Any]) -> Value:
    for number, (low, high) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = len(x.shape) - 1 - number
        counter = counter_for(call, call.example().shape[axis] + call.results[0].shape[axis])
        x = repeating_pad(counter, x, axis, call.size(low), call.size(high), mode)
    return x


def _reflection_pad_backward(call: Call, grad: Value, x: Any, widths: list[Any]) -> Value:
    """Each element sums its own place and its images about the two ends, which have none."""
    for number, low in enumerate(widths[::2]):
        axis = len(grad.shape) - 1 - number
        counter = counter_for(call, call.example().shape[axis] + call.results[0].shape[axis])
        at, last = counter.up_to(call.shape[axis]), counter.number(call.shape[axis] - 1)
        image = along(counter.up_to(3), 2, 0)
        mirror = (image - 1) * last
        places = image.equals(0).select(at, mirror + mirror - at) + counter.number(call.size(low))
        places = (at.equals(mirror) & (image > 0)).select(-1, places)
        grad = sum_windows(call, grad, {axis: Listed(grad.shape[axis], places)})
    return grad


def _edge_pad_backward(call: Call, grad: Value, x: Any, widths: list[Any]) -> Value:
    """Cuts the padding off, and adds its sums to the first and last elements."""
    grad, rank = call.unrounded(grad), len(grad.shape)
    for number, pair in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis, builder = rank - 1 - number, call.builder
        (low, high), size = map(call.size, pair), call.shape[axis]
        at = along(counter_for(call, call.results[0].shape[axis]).up_to(size), rank, axis)
        cuts = ([0 - width * (dim == axis) for dim in range(rank)] for width in (low, high))
        inner, window = pad(grad, next(cuts), next(cuts), grad.like(0)), all_of(grad)
        start, end = builder.maximum(low, 0), builder.maximum(low + size, 0)
        for edge, ends in (0, (0, start)), (size - 1, (end, None)):
            window[axis] = sliced(builder, grad.shape[axis], *ends)
            total = read(grad, window).reduce("add", [axis], keepdims=True)
            inner = at.equals(size_value(builder, edge, at.dtype)).select(inner + total, inner)
        grad = inner
    return grad


for _rank in 1, 2, 3:
    rule(f"reflection_pad{_rank}d")(partial(_repeating_pad, "reflect"))
    rule(f"replication_pad{_rank}d")(partial(_repeating_pad, "edge"))
    rule(f"reflection_pad{_rank}d_backward")(_reflection_pad_backward)
    rule(f"replication_pad{_rank}d_backward")(_edge_pad_backward)
