"""Draws functions that read captured arrays, changes the arrays between calls, and asks numpy.

Every array counts as large here, so each is passed by reference unless `jit` sees that plain numpy
reads it too. A wrong decision shows as a stale result.
"""

import sys
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from driver import Skipped, command_line, main

import hfusion_py as hf
from hfusion_py.frontend.captures import session

_ARRAYS = (
    *("W", "V", "model.w", "model.parts[1]", "table['a']", "table[key]", "table.get('b')"),
    *("layers[0]", "layers[-1]", "layers[x.ndim - 1]", "same(W)", "(W if x.ndim else V)"),
)
_VIEWS = ("{}", "{}", "{}", "{}.T", "{}[::-1]", "{}[1]", "{}[:, 2:3]", "{}.reshape(2, 2, 4)[1][0]")
_READS = (
    *("{}.sum()", "{}.copy()", "({} + 1)", "{}[[0]]", "{}.flat[2]", "np.abs({})", "(-{})"),
    *("{}.nonzero()[0].size", "len({}.nonzero()[0])", "({}.sum() > 20 or 3)", "len({})"),
    *("{}.shape[0]", "np.stack([*{}])", "(last := {}).max()"),
)
_STATEMENTS = (
    *("x = x + {}", "x = {} - x", "x += {}", "x[:] = x * {} - {}", "x = np.where(x > 3, {}, {})"),
    *("x = np.clip(x, {}, {})", "x = add(x, {})", "x = x + add({}, {})", "x = x + plus_w({})"),
    *("x = plus_w(x)", "x = sum([one + {} for one in (x, 1)])", "x = x + (x < {}) * {}"),
    "for one in (1, x): x = x + (one + {})",
)
_HELPERS = """
def same(a): return a
def add(a, b): return a + b
def plus_w(a): return a + W
"""


def draw(random):
    def operand():
        view = random.choice(_VIEWS).format(random.choice(_ARRAYS))
        return random.choice(_READS).format(view) if random.random() < 0.25 else view

    statements = random.choices(_STATEMENTS, k=random.randint(1, 3))
    body = [f"    {one.format(operand(), operand())}" for one in statements]
    return ["def function(x):", "    x = x.copy()", *body, "    return x"]


def check(lines):
    arrays = [np.ones((4, 4), np.int64) for _ in range(7)]
    names = {"__name__": "drawn", "np": np, "key": "b", "W": arrays[0], "V": arrays[1]}
    names["model"] = SimpleNamespace(w=arrays[2], parts=(arrays[3], arrays[4]))
    names["table"], names["layers"] = {"a": arrays[5], "b": arrays[0]}, [arrays[6], arrays[1].T]
    exec("\n".join([_HELPERS, *lines]), names)
    function, x = names["function"], np.arange(16).reshape(4, 4)
    jitted, random = hf.jit(function, backend="reference"), np.random.default_rng(0)
    with patch.object(session, "BY_REFERENCE_BYTES", 1):
        for array in arrays:  # One at a time, since any change that is seen renews the trace.
            try:
                jitted(x)
            except hf.HFusionError as error:
                raise Skipped(f"refused: {error.message[:60]}") from None
            array[...] = random.integers(-3, 4, array.shape)
            np.testing.assert_array_equal(jitted(x), function(x))


if __name__ == "__main__":
    sys.exit(main(draw, check, command_line(__doc__).parse_args()))
