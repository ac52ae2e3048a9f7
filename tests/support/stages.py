"""Runs a program on the reference as it is written, and again after convert and simplify."""

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.analysis.combiners import combiner_of
from hfusion_py.analysis.support import check_runnable
from hfusion_py.dialect.locations import place_in
from hfusion_py.dialect.types import is_memref
from hfusion_py.numerics.compare import same_bits
from hfusion_py.reference import run_function

PIPELINES = ("hfusion-convert", "hfusion-convert,hfusion-simplify", "hfusion-simplify")
_REWRITTEN = ("linalg.generic", "linalg.map", "tensor.pad", "tensor.concat", "func.call")


def entry(module):
    return next(op for op in module.ops if op.name == "func.func" and op.sym_name.data == "f")


def outputs(module, *args):
    """The results of @f, then its memref arguments."""
    func = entry(module)
    check_runnable(func)
    args = [np.array(arg) for arg in args]
    results = run_function(func, args)
    return results + [a for a, v in zip(args, func.args, strict=True) if is_memref(v.type)]


def stages(text):
    module = hf.parse(text)
    later = [hf.run_passes(module, pipeline) for pipeline in PIPELINES]
    assert all(place_in(op.location) for stage in later for op in entry(stage).body.ops)
    converted = hf.to_text(later[0])
    assert hf.to_text(hf.run_passes(hf.parse(converted), "hfusion-convert")) == converted
    return [module, *later]


def left_over(module):
    """The ops that convert did not bring to the canonical form."""
    return [
        op.name
        for op in entry(module).body.ops
        if op.name in _REWRITTEN or (op.name == "linalg.reduce" and not combiner_of(op))
    ]


def assert_gives(text, args, expected, stays=()):
    """At every stage @f gives `expected` to the bit, and convert leaves only `stays`."""
    modules = stages(text)
    assert left_over(modules[1]) == list(stays)
    for module in modules:
        actual = outputs(module, *args)
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert same_bits(got, np.asarray(wanted)), f"{got} != {wanted}\n{hf.to_text(module)}"


def assert_refused(text, args, line, message):
    """At every stage the call is refused at `line`; before any pass, with `message`."""
    for number, module in enumerate(stages(text)):
        with pytest.raises(hf.HFusionError) as caught:
            outputs(module, *args)
        assert caught.value.location.line == line, str(caught.value)
        assert number or message in caught.value.message


def assert_compiles_to(text, args, expected, backend="numpy"):
    """As `assert_gives`; and so does the compiled program, in which kernels do all the work."""
    assert_gives(text, args, expected)
    arrays = [np.array(arg) for arg in args]
    results = hf.compile(text, backend=backend)(*arrays)
    results = list(results) if isinstance(results, tuple) else [] if results is None else [results]
    declared = entry(hf.parse(text)).args
    results += [a for a, value in zip(arrays, declared, strict=True) if is_memref(value.type)]
    for got, wanted in zip(results, expected, strict=True):
        assert same_bits(np.asarray(got), np.asarray(wanted)), f"{got} != {wanted}"
    assert not (left := hf.explain(text).to_dict()["host_ops"]), left


def names_after(pipeline, text):
    return [op.name for op in entry(hf.run_passes(text, pipeline)).body.ops]
