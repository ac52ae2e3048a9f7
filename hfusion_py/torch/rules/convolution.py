"""The rules of depthwise convolution and its gradients. Other convolutions stay with torch."""

from typing import Any

from torch.fx import Node

from hfusion_py.frontend.builder.sliding import along, taps_of
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.builder.windows import Run, all_of, read
from hfusion_py.torch.dtypes import widened
from hfusion_py.torch.nodes import example_of
from hfusion_py.torch.rules.table import Call, rule
from hfusion_py.torch.rules.windows import (
    BuilderSizes,
    last_axes,
    over_taps,
    require_floats,
    sliding_over,
)
from hfusion_py.torch.symbols import hint


def is_depthwise(node: Node) -> bool:
    """Whether it is a convolution, or the gradient of one, that mixes no channels.

    One that makes many channels of an image's only one is a matmul, and does not count.
    """
    place = {"aten.convolution.default": 1, "aten.convolution_backward.default": 2}
    if (number := place.get(str(node.target))) is None:
        return False
    weight: Any = node.args[number]
    channels, each = map(hint, example_of(weight).shape[:2])
    groups = node.args[-number]
    groups = hint(example_of(groups) if isinstance(groups, Node) else groups)
    return each == 1 and (groups > 1 or channels == 1)


class _Depthwise:
    """Between an `image` [n, c, ...] and a `pooled` [n, c * m, ...], with weights [c * m, 1, ...].

    Its products have the axes n, c and m, then one for each of the image's, then the taps.
    """

    def __init__(self, call: Call, image: Any, pooled: Any, weight: Value, *steps: Any) -> None:
        require_floats(weight)
        self.call, self.dtype, self.rank = call, widened(call.dtype), len(image) - 2
        (n, c, *extents), counts = map(call.size, image), tuple(map(call.size, pooled[2:]))
        # torch guards on this, so that the usual case has no axis m.
        m = 1 if pooled[1] == image[1] else call.builder.floor_divide(call.size(pooled[1]), c)
        self.image, self.pooled = (n, c, 1, *extents), (n, c, m, *counts)
        self.weight = weight.reshape((1, c, m, *[1] * self.rank, *weight.shape[2:]))
        self.windows = sliding_over(
            call, self.image, counts, BuilderSizes(weight.shape[2:]), *steps
        )

    def _taps(self, image: Value) -> Value:
        return taps_of(image.reshape(self.image), self.windows).convert(self.dtype)

    def forward(self, image: Value) -> Value:
        return over_taps("add", self._taps(image) * self.weight.convert(self.dtype), self.windows)

    def backward(self, pooled: Value) -> Value:
        holders = {axis: one.transposed() for axis, one in self.windows.items()}
        terms = taps_of(pooled.reshape(self.pooled), holders).convert(self.dtype)
        window, taps = all_of(self.weight), last_axes(terms.shape, self.rank)
        window[-self.rank :] = (Run(n - 1, n, -1) for n in self.weight.shape[-self.rank :])
        return (terms * read(self.weight, window).convert(self.dtype)).reduce("add", [2, *taps])

    def of_weight(self, image: Value, pooled: Value) -> Value:
        pooled = pooled.reshape((*self.pooled, *[1] * self.rank)).convert(self.dtype)
        return (self._taps(image) * pooled).reduce("add", [0, *self.windows])


@rule("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
) -> Value:
    shapes = (call.example().shape, call.results[0].shape)[:: -1 if transposed else 1]
    depthwise = _Depthwise(call, shapes[0], shapes[1], weight, stride, dilation, padding)
    y = (depthwise.backward if transposed else depthwise.forward)(x).reshape(call.shape)
    return y if bias is None else y + along(bias.convert(y.dtype), len(y.shape), 1)


@rule("convolution_backward")
def _convolution_backward(
    call: Call,
    grad: Value,
    x: Value,
    weight: Value,
    bias_sizes: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
    wanted: list[bool],
) -> list[Value]:
    order = -1 if transposed else 1
    shapes = (call.example(1).shape, call.example().shape)[::order]
    depthwise = _Depthwise(call, shapes[0], shapes[1], weight, stride, dilation, padding)
    gradients = (
        (depthwise.forward if transposed else depthwise.backward)(grad).reshape(x.shape),
        depthwise.of_weight(*(x, grad)[::order]).reshape(weight.shape),
        grad.convert(depthwise.dtype).reduce("add", [0, *range(2, len(grad.shape))]),
    )
    examples = call.node.meta["val"]
    return [one for one, example in zip(gradients, examples, strict=True) if example is not None]
