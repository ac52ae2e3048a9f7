"""Stands in for a built operator: picks the variant in Python, and runs it with no C++ compiler."""

import inspect
from unittest import mock

import numpy as np

import hfusion_py as hf
from hfusion_py.backends.ascendc.expressions import evaluate
from hfusion_py.dialect.types import element_of, is_shaped, shape_of
from hfusion_py.operators import build
from hfusion_py.torch import export_operator


def export_on_numpy(function, examples, **options):
    with mock.patch.object(build, "build_operator", _Variants):
        return export_operator(function, examples, **options)


class _Variants:
    schema = ""

    def __init__(self, signature, variants, target, fast_math, progress):
        self.signature, self.variants = signature, variants
        options = {"backend": "numpy", "target": target or "ascend910b", "threads": 1}
        self.programs = [hf.compile(variant.module, **options) for variant in variants]

    def build(self):
        pass

    def to_dict(self):
        return {"variants": len(self.variants), "takes": [one.guard for one in self.variants]}

    def __call__(self, *args, **kwargs):
        parameters = self.signature.parameters
        given = {one.name: one.default for one in parameters}
        given |= dict(zip(given, args, strict=False)) | kwargs
        assert not any(value is inspect.Parameter.empty for value in given.values())
        if any(one.dense and not given[one.name].flags.c_contiguous for one in parameters):
            raise hf.HFusionError("a tensor must be dense")
        for variant, program in zip(self.variants, self.programs, strict=True):
            try:
                arguments = _arguments(variant, given)
            except (ArithmeticError, LookupError, TypeError, AttributeError):
                continue
            if arguments is not None:
                return self._results(variant, program(*arguments))
        raise hf.HFusionError("no variant takes this call")

    def _results(self, variant, made):
        made = made if isinstance(made, tuple) else () if made is None else (made,)
        places = enumerate(made, len(variant.arguments))
        flat = iter(np.array(x.view(np.uint8) if n in variant.unsigned else x) for n, x in places)
        lengths = iter(variant.lengths)
        results = tuple(
            next(flat) if one.type == "Tensor" else [next(flat) for _ in range(next(lengths))]
            for one in self.signature.results
        )
        return results[0] if len(results) == 1 else results


def _arguments(variant, given):
    """None if the variant does not take the call."""
    for name, example in variant.example.items():
        is_list = isinstance(example, list)
        if (example is None) != (given[name] is None) or (
            is_list and len(example) != len(given[name])
        ):
            return None
    if not all(evaluate(text, given) for text in variant.guard):
        return None
    (function,), arguments = variant.module.ops, []
    for number, (text, argument) in enumerate(zip(variant.arguments, function.args, strict=True)):
        value, dtype = evaluate(text, given), element_of(argument.type).dtype
        if is_shaped(argument.type):
            shape = shape_of(argument.type)
            wanted = np.uint8 if number in variant.unsigned else dtype
            fits = all(a in (None, b) for a, b in zip(shape, value.shape, strict=False))
            if not (fits and value.ndim == len(shape) and value.dtype == wanted):
                return None
        arguments.append(value.view(dtype) if is_shaped(argument.type) else np.array(value, dtype))
    return arguments
