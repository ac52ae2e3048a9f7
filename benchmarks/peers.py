"""The workloads as people write them for jax, torch and numba. Each peer is optional.

A peer takes a workload's name and numpy inputs, and gives a call that has its inputs in the peer's
own arrays already and returns once the results are ready; or None if it cannot run that workload.
"""

import math
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import ml_dtypes
import numpy as np


def formulas(xp):
    """`xp` has the few functions that jax and torch spell differently."""

    def adam(p, g, m, v):
        m = m * 0.9 + g * 0.1
        v = v * 0.999 + g * g * 0.001
        return p - m * 0.001 / (lib.sqrt(v) + 1e-8), m, v

    def hash_mix(x):
        x = (x ^ (x >> 16)) * 2146121005
        x = (x ^ (x >> 15)) * 739982445
        return x ^ (x >> 16)

    def swiglu(gate, up):
        g = xp.to(gate, lib.float32)
        return xp.to(g / (lib.exp(-g) + 1) * xp.to(up, lib.float32), lib.float16)

    def bias_tanh(x, bias):
        return xp.to(lib.tanh(xp.to(x, lib.float32) + xp.to(bias, lib.float32)), lib.bfloat16)

    lib = xp.lib
    return {
        "adam": adam,
        "axpby_relu": lambda x, y: xp.relu(x * 1.5 + y * 0.25),
        "bias_tanh": bias_tanh,
        "gelu": lambda x: x * 0.5 * (xp.erf(x * 0.7071067812) + 1),
        "hash_mix": hash_mix,
        "quantize": lambda x: xp.to(lib.clip(lib.round(x * 50), -128, 127), lib.int8),
        "select_pow": lambda x, y: lib.where(x > y, (abs(x) + 0.5) ** y, x * y),
        "softmax": lambda x: xp.softmax(x, 1),
        "swiglu": swiglu,
        "sin": lambda x: lib.sin(x),
        "cos": lambda x: lib.cos(x),
        "log1p": lambda x: lib.log1p(abs(x)),
        "rmsnorm": lambda x, w: x * xp.rsqrt((x * x).mean(1)[:, None] + 1e-5) * w,
    }


def with_jax(name, arrays):
    import jax

    xp = SimpleNamespace(
        lib=jax.numpy,
        to=lambda x, dtype: x.astype(dtype),
        relu=jax.nn.relu,
        erf=jax.lax.erf,
        rsqrt=jax.lax.rsqrt,
        softmax=jax.nn.softmax,
    )
    function = jax.jit(formulas(xp)[name])
    args = jax.block_until_ready([jax.numpy.array(array) for array in arrays])
    if name == "adam":
        return lambda: jax.block_until_ready(function(*args))
    return lambda: function(*args).block_until_ready()


def with_torch(name, arrays):
    import torch

    def tensor(array):
        if array.dtype == ml_dtypes.bfloat16:
            return tensor(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array).clone()

    xp = SimpleNamespace(
        lib=torch,
        to=lambda x, dtype: x.to(dtype),
        relu=torch.relu,
        erf=torch.erf,
        rsqrt=torch.rsqrt,
        softmax=torch.softmax,
    )
    return partial(torch.compile(formulas(xp)[name], dynamic=False), *map(tensor, arrays))


def with_numba(name, arrays):
    """It has no f16 or bf16."""
    import numba
    from numba import float32 as f32
    from numba import int32 as i32

    def adam(p, g, m, v):
        new_p, new_m, new_v = np.empty_like(p), np.empty_like(p), np.empty_like(p)
        for i in numba.prange(len(p)):
            mean = m[i] * f32(0.9) + g[i] * f32(0.1)
            square = v[i] * f32(0.999) + g[i] * g[i] * f32(0.001)
            new_p[i] = p[i] - mean * f32(0.001) / (math.sqrt(square) + f32(1e-8))
            new_m[i], new_v[i] = mean, square
        return new_p, new_m, new_v

    def softmax(x):
        out = np.empty_like(x)
        for row in numba.prange(len(x)):
            e = np.exp(x[row] - x[row].max())
            out[row] = e / e.sum()
        return out

    def rmsnorm(x, weight):
        out = np.empty_like(x)
        for row in numba.prange(len(x)):
            total = f32(0)
            for value in x[row]:
                total += value * value
            scale = f32(1) / math.sqrt(total / f32(len(weight)) + f32(1e-5))
            for column in range(len(weight)):
                out[row, column] = x[row, column] * scale * weight[column]
        return out

    def hash_mix(x, _):
        x = i32((x ^ (x >> 16)) * 2146121005)
        x = i32((x ^ (x >> 15)) * 739982445)
        return x ^ (x >> 16)

    def mapped(formula, dtype=np.float32):
        """A parallel loop, which numba runs far faster than a parallel ufunc."""
        scalar = numba.njit(formula, error_model="numpy")

        def loop(*xs):
            out = np.empty(len(xs[0]), dtype)
            x, y = xs[0], xs[-1]
            for i in numba.prange(len(out)):
                out[i] = scalar(x[i], y[i])
            return out

        return loop

    loops = {
        "adam": adam,
        "axpby_relu": mapped(lambda x, y: max(x * f32(1.5) + y * f32(0.25), f32(0))),
        "gelu": mapped(lambda x, _: x * f32(0.5) * (math.erf(x * f32(0.7071067812)) + f32(1))),
        "hash_mix": mapped(hash_mix, np.int32),
        "quantize": mapped(
            lambda x, _: min(max(np.rint(x * f32(50)), f32(-128)), f32(127)), np.int8
        ),
        "select_pow": mapped(lambda x, y: (abs(x) + f32(0.5)) ** y if x > y else x * y),
        "softmax": softmax,
        "sin": mapped(lambda x, _: math.sin(x)),
        "cos": mapped(lambda x, _: math.cos(x)),
        "log1p": mapped(lambda x, _: math.log1p(abs(x))),
        "rmsnorm": rmsnorm,
    }
    if name not in loops:
        return None
    return partial(numba.njit(loops[name], parallel=True, error_model="numpy"), *arrays)


def as_f64(result):
    """A numpy array of any peer's result."""
    return np.asarray(result.double() if hasattr(result, "double") else result, np.float64)


_ALL = {"jax": with_jax, "torch": with_torch, "numba": with_numba}
PEERS = {name: peer for name, peer in _ALL.items() if find_spec(name)}
