"""Prints random numpy functions as operators of several variants, and calls each on the CPU model.

It tests what variants share: one tiling function, and templates for their kernels. So the
oracle for each variant is the same function alone, on the numpy backend with the chip's recipes.
"""

import json
import re
import sys
import warnings
from inspect import signature

import numpy as np
import pytest
from driver import Skipped, command_line, main
from numpy_functions import RandomFunction, namespace
from numpy_programs import _LACKING, CHIPS, _compare, _is_fault
from operator_entry import use_operator_entry
from support.operators import OnModel

import hfusion_py as hf
from hfusion_py.frontend.operators import trace_operator
from hfusion_py.operators import check as project_test
from hfusion_py.operators.build import build_operator

_DTYPES = [
    "float32",
    "float32",
    "float16",
    "float16",
    "bfloat16",
    "int32",
    "int16",
    "int8",
    "uint8",
]
_ENDINGS = [
    "a * (k + 1) if k > 0 else a - a",
    "(a.astype(np.float32) * (1 - rate**k)).astype(a.dtype) if flag else -a",
    "a if extra is None else np.maximum(a, extra)",
    "np.exp(a.astype(np.float32) * rate).sum(-1 if a.ndim else None)",
]


def draw(random):
    target = random.choice(CHIPS)
    with np.errstate(all="ignore"):
        function = RandomFunction(random, 20_000, _LACKING[target])
    names = ", ".join(name for name in "abc" if name in function.values)
    dtypes = [dtype for dtype in _DTYPES if dtype not in _LACKING[target]]
    options = {
        "target": target,
        "dtypes": sorted({function.dtype, *random.sample(dtypes, 3)}),
        "values": [
            {
                "k": random.choice([-1, 1, 3]),
                "flag": random.random() < 0.7,
                "extra": random.random() < 0.5,
            }
            for _ in range(random.choice([1, 1, 2]))
        ],
        "is_dynamic": random.random() < 0.6,
        "as_custom_operator": random.random() < 0.4,
    }
    head = f"def g({names}, extra=None, k=1, rate=0.5, *, flag=False):"
    body = f"    return [{random.choice(_ENDINGS)}], f({names})"
    return [*function.lines, head, body, f"options = {options}"]


def _calls(scope):
    """Arguments that have the first one's dtype take each dtype together."""
    arrays = {name: scope[name] for name in signature(scope["f"]).parameters}
    for dtype in scope["options"]["dtypes"]:
        typed = {
            name: np.array(x, dtype if x.dtype == arrays["a"].dtype else None, order="C")
            for name, x in arrays.items()
        }
        for values in scope["options"]["values"]:
            yield typed | values | {"extra": np.ones_like(typed["a"]) if values["extra"] else None}


def _copied(call):
    return {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in call.items()}


def _declared(call, is_dynamic):
    def spec(x):
        return hf.Spec(x.dtype, [f"n{n}" if is_dynamic and n > 1 else n for n in x.shape])

    return {name: spec(x) if isinstance(x, np.ndarray) else x for name, x in call.items()}


def check(lines):
    scope, cases = namespace(), []
    with (
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
        pytest.MonkeyPatch.context() as patch,
    ):
        warnings.simplefilter("ignore")
        exec("\n".join(lines), scope)
        function, options = scope["g"], scope["options"]
        alone = hf.jit(function, backend="numpy", target=options["target"])
        for call in _calls(scope):
            try:
                ending, (exact, close) = alone(**(after := _copied(call)))
                cases.append((call, after, [*ending, *exact, *close]))
            except hf.HFusionError:
                continue
        if len(cases) < 2:
            raise Skipped("it takes fewer than two of the calls")
        try:
            declared = [_declared(call, options["is_dynamic"]) for call, _, _ in cases]
            try:
                traced = trace_operator(function, declared, "g")
            except hf.HFusionError:
                traced = trace_operator(function, [_declared(x, False) for x, _, _ in cases], "g")
            operator = build_operator(*traced, target=options["target"])
        except hf.HFusionError as error:
            raise Skipped("refused: " + re.sub(r"-?\d+", "N", error.message)[:70]) from None
        if options["as_custom_operator"]:
            use_operator_entry(patch)
        for call, after, expected in cases:
            try:
                results = operator(**(given := _copied(call)))
            except hf.HFusionError as error:
                # A dynamic size of 1 does not broadcast, and the tiling function names no sizes.
                if _is_fault(error) and not (options["is_dynamic"] and "differ" in error.message):
                    raise
                raise Skipped("a dynamic size is refused") from None
            results = results if isinstance(results, tuple) else [results]
            what = f"for {call['a'].dtype} and k={call['k']}"
            for number, (got, wanted) in enumerate(zip(results, expected, strict=True)):
                _compare(f"{what}, result {number}", got, wanted, is_exact=False)
            for name in signature(scope["f"]).parameters:
                _compare(f"{what}, {name}", given[name], after[name], is_exact=False)
        stored = json.loads(operator.files()["test/cases.json"])["cases"]
        for case in (case for case in stored if "expected" in case):
            assert not project_test.check(case, OnModel(operator)), case["title"]


if __name__ == "__main__":
    sys.exit(main(draw, check, command_line(__doc__).parse_args()))
