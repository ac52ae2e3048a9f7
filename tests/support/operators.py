"""Operators with every kind of parameter, and the numpy functions that they must agree with."""

import numpy as np

import hfusion_py as hf
from hfusion_py.backends.ascendc.signature import Parameter, Result, Signature, Variant, operator_of
from hfusion_py.frontend.declarations import declared_calls
from hfusion_py.frontend.operators import trace_operator
from hfusion_py.operators import check
from hfusion_py.operators.build import build_operator


def traced(function, *declarations, **options):
    calls = declared_calls(declarations)
    return build_operator(*trace_operator(function, calls, function.__name__), **options)


def from_text(text):
    (function,) = hf.parse(text, filename="odd*/\\\n#error ??/").ops
    return build_operator(*operator_of([function]))


class OnModel:
    """In place of the NPU, for a project's test."""

    def __init__(self, operator):
        self.operator = operator

    def run(self, case, expected):
        given = {name: check.made(x, check.in_numpy) for name, x in case["arguments"].items()}
        results = [self.operator(**given), [given[name] for name in case["written"]]]
        return list(map(check.summary, check.flat(results)))


def decay(x, bias=None, rate=0.999, steps=1, *, mode='a"b'):
    wide = x.astype(np.float32) / (1 - rate**steps) if rate > 0 else x.astype(np.float32)
    wide = wide if bias is None else wide + bias
    return (wide if mode == 'a"b' else -wide).astype(x.dtype)


def decay_operator():
    """Dtypes, ranks, an optional tensor, arithmetic on attributes, a branch on one, a string."""
    return traced(decay, "x: f16|bf16|f32[?]|[?, ?]", "bias: f32[]|None", "rate = 0.5|-1.0")


def update_each(xs, ys, counts, scale=None, weights=None):
    for x, y in zip(xs, ys, strict=True):
        x += y * (1 if scale is None else scale) * (weights[-1] if weights else 1)
    return [y + counts[-1] for y in ys], np.float32([1, 2, 3]) * counts[0]


def update_each_operator():
    """Lists of tensors, in place and as results; lists of numbers; None; a constant."""

    def variant(length, dtype):
        def function(xs, ys, scale, last, first):
            for x, y in zip(xs, ys, strict=True):
                x += y * scale
            return [y + last for y in ys], np.float32([1, 2, 3]) * first

        tensors = [f"{dtype}[n{n}]" for n in range(length)]
        scalars = hf.Spec(dtype), hf.Spec(dtype), hf.Spec("f32")
        arguments = [f"{name}[{n}]" for name in ("xs", "ys") for n in range(length)]
        scale = "(1 if scale is None else scale) * (weights[-1] if weights else 1)"
        example = {"xs": [(5000,)] * length, "ys": [(5000,)] * length, "counts": [3, 4]}
        module = hf.jit(function).trace(tensors, tensors, *scalars)
        return Variant(
            module, [*arguments, scale, "counts[-1]", "counts[0]"], (), [length], example
        )

    parameters = [
        Parameter("xs", "Tensor[]"),
        Parameter("ys", "Tensor[]"),
        Parameter("counts", "int[]"),
    ]
    parameters += [Parameter("scale", "int?", None), Parameter("weights", "float[]?", None)]
    signature = Signature("update_each", parameters, [Result("sums", "Tensor[]"), Result("table")])
    return build_operator(signature, [variant(1, "f32"), variant(2, "f32"), variant(2, "f16")])
