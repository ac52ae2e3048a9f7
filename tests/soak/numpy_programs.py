"""Holds random numpy functions to numpy: their results, and every byte around their arguments."""

import re
import sys
import warnings
from functools import partial
from inspect import signature

import numpy as np
import pytest
from driver import Skipped, command_line, main
from numpy_functions import RandomFunction, is_float, namespace
from operator_entry import use_operator_entry

import hfusion_py as hf
from hfusion_py.lowering.ascend import long_rows, stages
from hfusion_py.runtime import strips

CHIPS = ["ascend910b", "ascend950", "ascend310p"]
_LACKING = {
    "cpu": [],
    **{chip: ["float64", "matmul"] for chip in ("ascend910b", "ascend910_93", "ascend950")},
    "ascend310p": ["float64", "matmul", "bfloat16", "int64", "sort", "gather", "scatter"],
}


class Differs(Exception):
    pass


def draw(random, backend, targets=("cpu",)):
    """A function, its arguments, and a last line that says how to compile it."""
    target = random.choice(targets)
    most_elements = 5_000_000 if target == "cpu" and backend != "reference" else 70_000
    with np.errstate(all="ignore"):
        function = RandomFunction(random, most_elements, _LACKING[target])
    options = {"backend": backend, "target": target}
    if backend in ("numpy", "native"):
        options["threads"] = random.choice([1, 2, 2, 3])
    arguments = [function.values[name] for name in "abc" if name in function.values]
    # A module takes its arguments for separate and dense, so a reshape of one is a view.
    is_dense = all(x.flags.c_contiguous for x in arguments)
    fits_module = not _overlap(arguments) and (is_dense or "reshape" not in str(function.lines))
    if fits_module and random.random() < 0.45:
        unnamed = random.random() < 0.3
        options["sizes"] = [
            [n if n == 1 or random.random() < 0.3 else "?" if unnamed else f"n{n}" for n in x.shape]
            for x in arguments
        ]
        if backend == "numpy" and target == "cpu" and arguments[0].size < 5000:
            options["tile"] = random.choice([None, 7, 16, 50, 300])
    elif random.random() < 0.3 and backend != "ascendc-sim":
        options["called_before"] = True
    if backend == "ascendc-sim" and random.random() < 0.4:
        options["as_custom_operator"] = True
    if target != "cpu" and random.random() < 0.3:
        options["thrift"] = random.choice(list(long_rows.Thrift)[1:]).name
    if backend in ("numpy", "native") and random.random() < 0.4:
        options["strip_bytes"] = max(x.nbytes for x in arguments) // random.choice([2, 5, 20])
    return [*function.lines, f"options = {options}"]


def _overlap(arrays):
    return any(np.may_share_memory(x, y) for n, x in enumerate(arrays) for y in arrays[:n])


def _set_up(lines):
    """The function, its arguments, the arrays that own their memory, and the options."""
    scope = namespace()
    exec("\n".join(lines), scope)
    arguments = [scope[name] for name in signature(scope["f"]).parameters]
    owners = [x if x.base is None else x.base for x in arguments]
    return scope["f"], arguments, owners, scope["options"]


def _run(function, arguments, sizes=None, tile=None, called_before=False, **options):
    """With `sizes`, it goes through a module in which some of them are dynamic."""
    if sizes is None:
        jitted = hf.jit(function, **options)
        if called_before:  # On arrays that are dense and separate, which must not be remembered.
            jitted(*(np.zeros(x.shape, x.dtype) for x in arguments))
        exact, close = jitted(*arguments)
        return [*exact, *close]
    module = _traced(function, arguments, sizes)
    if tile:
        module = hf.run_passes(module, f"hfusion-to-vec,vec-tile{{elements={tile}}}")
    results = hf.compile(module, **options)(*arguments)
    return [] if results is None else list(results) if type(results) is tuple else [results]


def _traced(function, arguments, sizes):
    """The function was drawn for static sizes. Those that it cannot do without are given back."""
    shapes = [x.shape for x in arguments]
    while True:
        specs = [hf.Spec(x.dtype, shape) for x, shape in zip(arguments, sizes, strict=True)]
        try:
            return hf.jit(function).trace(*specs)
        except hf.HFusionError:
            pairs = [list(zip(*both, strict=True)) for both in zip(sizes, shapes, strict=True)]
            dynamic = [n for shape in pairs for size, n in shape if size != n]
            if not dynamic:
                raise
            sizes = [[n if n == min(dynamic) else size for size, n in shape] for shape in pairs]


def _compare(what, got, expected, is_exact=True):
    got, expected = np.asarray(got), np.asarray(expected)
    if got.dtype.kind == "i" and expected.dtype.kind == "u":  # A module's integers are signless.
        got = got.view(f"u{got.itemsize}")
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise Differs(f"{what} is {got.dtype}{got.shape}, not {expected.dtype}{expected.shape}")
    same = got == expected
    if is_float(got) and not same.all():
        same |= np.isnan(got) & np.isnan(expected)
        same |= not is_exact and np.isclose(got, expected, rtol=2e-3, atol=1e-5)
    if not same.all():
        at = tuple(np.argwhere(~same)[0].tolist())
        count = f"{(~same).sum()} of {same.size}"
        raise Differs(f"{what} has {got[at]} for {expected[at]} at {at}; {count} differ")


def check(lines):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            function, arguments, expected_memory, _ = _set_up(lines)
            exact, close = function(*arguments)
        except Exception as error:
            exact = close = None
            if not (isinstance(error, IndexError) and lines[-3].endswith("# Out of bounds.")):
                raise Skipped("numpy raised an error") from None
        function, arguments, memory, options = _set_up(lines)
        before = [x.copy() for x in memory]
        try:
            with pytest.MonkeyPatch.context() as patch:
                if options.pop("as_custom_operator", False):
                    use_operator_entry(patch)
                if thrift := options.pop("thrift", None):  # As if UB were too small for any row.
                    patch.setattr(long_rows, "_LONG_ROW", 1)
                    patch.setattr(stages, "_thrift_for", partial(_forced, long_rows.Thrift[thrift]))
                if (size := options.pop("strip_bytes", None)) is not None:
                    patch.setattr(strips, "LARGE_BYTES", 0)
                    patch.setattr(strips, "STRIP_BYTES", size)
                results = _run(function, arguments, **options)
        except hf.HFusionError as error:
            if exact is not None and _is_fault(error):
                raise
            for got, expected in zip(memory, before, strict=True):
                _compare("an argument of a refused call", got, expected)
            if exact is None:
                return
            raise Skipped("refused: " + re.sub(r"-?\d+", "N", error.message)[:70]) from None
        if exact is None:
            raise Differs("numpy raises an IndexError, and this gave a result")
        for number, (got, expected) in enumerate(zip(results, exact + close, strict=True)):
            _compare(f"result {number}", got, expected, number < len(exact))
        for name, got, expected in zip("abc", memory, expected_memory, strict=False):
            _compare(f"the memory of {name}", got, expected)


def _forced(thrift, kernel, target):
    return thrift if long_rows.may_be_thrifty(kernel, target) else long_rows.Thrift.NONE


def _is_fault(error):
    """Whether the error is none of the refusals that the manual gives for a valid function."""
    return not any(re.search(pattern, error.message) for pattern in _REFUSALS)


_REFUSALS = [
    "is written, and overlaps",
    "is written and reshaped",
    "numpy may have copied",
    "may be a view of an array that has since been written",
    # A dynamic size of 1 does not broadcast. Whichever check comes first says so.
    r": 1 against|against 1$|must be equal here|in a dimension of 1$",
    "the one-element slice at",
    "the indices and their elements differ in dimension",
    r"^ascend\w+ cannot compute with",
    "^ascend310p cannot do this",
]


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--backend", default="native")
    parser.add_argument("--target", nargs="+", help="by default the CPU, or three chips in turn")
    options = parser.parse_args()
    targets = options.target or (CHIPS if options.backend == "ascendc-sim" else ["cpu"])
    sys.exit(main(partial(draw, backend=options.backend, targets=targets), check, options))
