"""The workloads as numpy functions against their MLIR, what a cached call adds, and a recurrence.

python benchmarks/frontend.py [BACKEND ...]
"""

import math
import sys
from functools import partial

import numpy as np
from harness import inputs_for, print_machine, print_table, race, ratio, workload

import hfusion_py as hf

CALLS = 2000


def adam(p, g, m, v):
    m = m * 0.9 + g * 0.1
    v = v * 0.999 + g * g * 0.001
    return p - m * 0.001 / (np.sqrt(v) + 1e-8), m, v


def axpby_relu(x, y):
    return np.maximum(1.5 * x + 0.25 * y, 0)


def bias_tanh(x, bias):
    return np.tanh(x.astype(np.float32) + bias.astype(np.float32)).astype(x.dtype)


def gelu(x):
    return 0.5 * x * (1 + hf.erf(x * math.sqrt(0.5)))


def hash_mix(x):
    x = (x ^ x >> 16) * 0x7FEB352D
    x = (x ^ x >> 15) * 0x2C1B3C6D
    return x ^ x >> 16


def quantize(x):
    return hf.cast(x * 50, np.int8, saturate=True)


def select_pow(x, y):
    return np.where(x > y, (abs(x) + 0.5) ** y, x * y)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def swiglu(gate, up):
    g = gate.astype(np.float32)
    return (g / (1 + np.exp(-g)) * up).astype(np.float16)


FUNCTIONS = (adam, axpby_relu, bias_tanh, gelu, hash_mix, quantize, select_pow, softmax, swiglu)


def workload_row(function, backend):
    text = workload(function.__name__)
    args = inputs_for(text)
    runs = {
        "mlir": partial(hf.compile(text, backend=backend), *args),
        "jit": partial(hf.jit(function, backend=backend), *args),
    }
    np.testing.assert_array_equal(runs["jit"](), runs["mlir"]())
    mlir, jit = race(runs).values()
    return function.__name__, f"{mlir * 1e3:.1f}", f"{jit * 1e3:.1f}", ratio(jit / mlir)


def repeat(function, *args):
    for _ in range(CALLS):
        function(*args)


def overhead_rows(backend):
    x, y = np.random.default_rng(0).standard_normal((2, 1024), np.float32)
    plain = hf.jit(axpby_relu, backend=backend)
    scaled = hf.jit(lambda x, y, a: np.maximum(a * x + 0.25 * y, 0), backend=backend)
    formula = partial(hf.evaluate, "maximum(1.5 * x + 0.25 * y, 0)", backend=backend)
    for name, call, args, traced, bare_args in (
        ("jit", plain, (x, y), plain, (x, y)),
        ("jit, with a Python float", scaled, (x, y, 1.5), scaled, (x, y, 1.5)),
        ("evaluate", formula, ({"x": x, "y": y},), plain, (x, y)),
    ):
        program = hf.compile(traced.trace(*bare_args), backend=backend)
        runs = {
            "bare": partial(repeat, program, *bare_args),
            "cached": partial(repeat, call, *args),
        }
        bare, cached = (seconds / CALLS * 1e6 for seconds in race(runs).values())
        yield name, f"{bare:.1f}", f"{cached:.1f}", ratio((cached - bare) / bare)


def recurrence(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = y[i - 1] * 0.5 + x[i]
    return y


def recurrence_row(backend):
    x = np.random.default_rng(0).standard_normal((200, 8192), np.float32)
    runs = {"eager": partial(recurrence, x), "jit": partial(hf.jit(recurrence, backend=backend), x)}
    np.testing.assert_array_equal(runs["jit"](), runs["eager"]())
    eager, jit = race(runs).values()
    return "200 x 8,192", f"{eager * 1e3:.1f}", f"{jit * 1e3:.1f}", ratio(jit / eager)


def main():
    print_machine()
    for backend in sys.argv[1:] or ("numpy", "native"):
        rows = (workload_row(function, backend) for function in FUNCTIONS)
        print_table((f"Workload, {backend}", "MLIR, ms", "jit, ms", "jit / MLIR"), rows)
        header = (f"1,024 elements, {backend}", "Program, us", "Cached call, us", "Added / program")
        print_table(header, overhead_rows(backend))
        header = (f"A loop over rows, {backend}", "Eager, ms", "jit, ms", "jit / eager")
        print_table(header, [recurrence_row(backend)])


if __name__ == "__main__":
    main()
