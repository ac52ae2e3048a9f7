"""The workloads as people write them in numpy and in numexpr."""

import ml_dtypes
import numexpr
import numpy as np
from scipy.special import erf


def adam(p, g, m, v):
    m = m * 0.9 + g * 0.1
    v = v * 0.999 + g * g * 0.001
    return p - m * 0.001 / (np.sqrt(v) + 1e-8), m, v


def axpby_relu(x, y):
    return np.maximum(x * 1.5 + y * 0.25, 0)


def gelu(x):
    return x * 0.5 * (erf(x * 0.7071067812) + 1)


def hash_mix(x):
    x = (x ^ (x >> 16)) * 2146121005
    x = (x ^ (x >> 15)) * 739982445
    return x ^ (x >> 16)


def quantize(x):
    return np.clip(np.rint(x * 50), -128, 127).astype(np.int8)


def select_pow(x, y):
    return np.where(x > y, (np.abs(x) + 0.5) ** y, x * y)


def swiglu(gate, up):
    g = gate.astype(np.float32)
    return (g / (np.exp(-g) + 1) * up.astype(np.float32)).astype(np.float16)


def bias_tanh(x, bias):
    return np.tanh(x.astype(np.float32) + bias.astype(np.float32)).astype(ml_dtypes.bfloat16)


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def rmsnorm(x, weight):
    return x * (1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)) * weight


def _numexpr(formula, **names):
    """Python numbers would make numexpr work in 64 bits."""
    narrow = {float: np.float32, int: np.int32}
    scalars = {name: narrow[type(v)](v) for name, v in names.items() if type(v) in narrow}
    return numexpr.evaluate(formula, {**names, **scalars})


def _numexpr_adam(p, g, m, v):
    m = _numexpr("m * a + g * b", m=m, g=g, a=0.9, b=0.1)
    v = _numexpr("v * a + g * g * b", v=v, g=g, a=0.999, b=0.001)
    return _numexpr("p - m * a / (sqrt(v) + e)", p=p, m=m, v=v, a=0.001, e=1e-8), m, v


def _numexpr_hash_mix(x):
    x = _numexpr("(x ^ (x >> s)) * k", x=x, s=16, k=2146121005)
    x = _numexpr("(x ^ (x >> s)) * k", x=x, s=15, k=739982445)
    return _numexpr("x ^ (x >> s)", x=x, s=16)


NUMEXPR = {
    "adam": _numexpr_adam,
    # Its `maximum` gives f64, so `where` it is, though the sum is then written twice.
    "axpby_relu": lambda x, y: _numexpr(
        "where(x * a + y * b < z, z, x * a + y * b)", x=x, y=y, a=1.5, b=0.25, z=0.0
    ),
    "hash_mix": _numexpr_hash_mix,
    "select_pow": lambda x, y: _numexpr("where(x > y, (abs(x) + h) ** y, x * y)", x=x, y=y, h=0.5),
}
"""It has no erf, f16 or i8, which the other workloads need."""
