"""The rarer functions, against mpmath, numpy and Python's integers."""

import math

import mpmath
import numpy as np
import pytest
from support.accuracy import assert_same, random_bits, special_values
from support.programs_in_text import returning

import hfusion_py as hf
from hfusion_py.numerics.compare import ulp_distance
from hfusion_py.numerics.elements import BY_DTYPE, ELEMENTS, F16, F32, F64

RNG = np.random.default_rng(0)


def run(op, *arrays, results=None, backend="reference"):
    """In `op`, T0 and T1 stand for the types of the operands %x0 and %x1."""
    types = [f"tensor<?x{BY_DTYPE[array.dtype]}>" for array in arrays]
    for number, type in enumerate(types):
        op = op.replace(f"T{number}", type)
    results = [f"tensor<?x{name}>" for name in results] if results else types[:1]
    arguments = ", ".join(f"%x{n}: {type}" for n, type in enumerate(types))
    name = "%r:2" if len(results) == 2 else "%r"
    return hf.compile(returning(arguments, f"{name} = {op}", *results), backend=backend)(*arrays)


def assert_near(actual, true_value, *operands):
    with np.errstate(all="ignore"), mpmath.workprec(100):
        rows = zip(*(operand.tolist() for operand in operands), strict=True)
        expected = np.array([float(true_value(*row)) for row in rows]).astype(actual.dtype)
    errors = ulp_distance(actual, expected)
    worst = errors.argmax()
    assert errors[worst] <= (4 if actual.itemsize > 2 else 1), [x[worst] for x in operands]
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


def inputs(element, low, high, count=300):
    spread = RNG.uniform(low, high, count).astype(element.dtype)
    return np.concatenate([special_values(element), random_bits(element, count // 3, RNG), spread])


def cbrt(x):
    return math.copysign(mpmath.cbrt(abs(x)), x)


def erfinv(x):
    return math.copysign(mpmath.erfinv(x), x) if abs(x) <= 1 else math.nan


def erfc(x):
    return mpmath.erfc(min(max(x, -40), 40)) if x == x else x


def bessel_i0(x):
    return mpmath.besseli(0, min(abs(x), 200)) if x == x else x


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize(
    ("op", "true_value", "low", "high", "elements"),
    [
        ("math.cbrt %x0 : T0", cbrt, -99, 99, (F16, F32, F64)),
        ("math.erfc %x0 : T0", erfc, -1, 11, (F32, F64)),
        ("hfusion.erfinv %x0 : T0 -> T0", erfinv, -1, 1, (F16, F32)),
        ("hfusion.cyl_bessel_i0 %x0 : T0 -> T0", bessel_i0, -12, 93, (F16, F32)),
    ],
    ids=["cbrt", "erfc", "erfinv", "i0"],
)
def test_functions_of_one_float(op, true_value, low, high, elements, backend):
    for element in elements if backend == "reference" else [F32]:
        x = inputs(element, low, high, 150)
        if true_value is erfinv:
            x = np.append(x, (1 - 2.0 ** -np.arange(2, 25)).astype(element.dtype))
        assert_near(run(op, x, backend=backend), true_value, x)


def test_cubes_have_exact_roots():
    roots = np.arange(-200, 200, dtype=np.float32)
    assert_same(run("math.cbrt %x0 : T0", roots**3), roots)


@pytest.mark.parametrize("element", [F16, F32], ids=str)
def test_hypot_does_not_overflow_on_the_way(element):
    x, y = (side.ravel() for side in np.meshgrid(*[inputs(element, -9, 9, 30)] * 2))
    assert_near(run("hfusion.hypot %x0, %x1 : T0, T1 -> T0", x, y), math.hypot, x, y)
    three = run("hfusion.hypot %x0, %x1, %x0 : T0, T1, T0 -> T0", x, y)
    assert_near(three, lambda a, b: math.hypot(a, b, a), x, y)


@pytest.mark.parametrize("element", [F16, F32, F64], ids=str)
def test_the_exact_float_functions(element):
    x, y = (side.ravel() for side in np.meshgrid(*[special_values(element)] * 2))
    with np.errstate(all="ignore"):
        assert_same(
            run("hfusion.nextafter %x0, %x1 : T0, T1 -> T0", x, y),
            np.where(x == y, y, np.nextafter(x, y)),
        )
        normal = np.isfinite(x) & (np.abs(x) >= np.finfo(x.dtype).tiny)
        tests = {"isnan": np.isnan(x), "isinf": np.isinf(x), "isfinite": np.isfinite(x)}
    for name, expected in (tests | {"isnormal": normal}).items():
        assert_same(run(f"math.{name} %x0 : T0", x, results=["i1"]), expected)
    signs = run('"hfusion.signbit"(%x0) : (T0) -> tensor<?xi8>', x, results=["i8"])
    assert_same(signs, np.signbit(x).astype(np.int8))
    x, y = x[(x != 0) & (y != 0)], y[(x != 0) & (y != 0)]
    with np.errstate(all="ignore"):
        assert_same(run("math.clampf %x0 to [%x1, %x1] : T0", x, y), np.clip(x, y, y))


@pytest.mark.parametrize("exponent", ["i8", "i32", "i64"])
def test_whole_powers(exponent):
    dtype = ELEMENTS[exponent].dtype
    largest = np.iinfo(dtype).max
    powers = np.array([0, 1, 2, 3, -1, -3, 30, 127, largest // 100, largest, -largest], dtype)
    bases = np.float32([0, -0.0, 1, -1, -1.5, 0.3, 1 + 2**-23, 2**-24 - 1, -np.inf, np.nan])
    x, n = (side.ravel() for side in np.meshgrid(bases, powers))

    def power(base, n):
        with np.errstate(all="ignore"):
            size = np.float64(abs(base)) ** n
        return math.copysign(size, base) if n % 2 else size

    assert_near(run("math.fpowi %x0, %x1 : T0, T1", x, n), power, x, n)


@pytest.mark.parametrize("n", [-2, 0, 1, 2, 3, 4, 5, 2**25 + 1])
def test_a_constant_power_needs_no_f64(n):
    body = f"""%n = arith.constant dense<{n}> : tensor<4xi64>
      %r = math.fpowi %x, %n : tensor<4xf32>, tensor<4xi64>"""
    text, x = returning("%x: tensor<4xf32>", body, "tensor<4xf32>"), np.float32([-1, 0.3, -0.7, 1])
    assert "f64" not in hf.to_text(hf.run_passes(text, "hfusion-convert"))
    assert_near(hf.compile(text, backend="numpy")(x), lambda base: base**n, x)


@pytest.mark.parametrize("name", ["i1", "i8", "i32", "i64"])
@pytest.mark.parametrize("backend", ["reference", "numpy"])
def test_integer_functions(name, backend):
    element = ELEMENTS[name]
    bits, values = element.bits, np.append(special_values(element), random_bits(element, 9, RNG))
    x, y = (side.ravel() for side in np.meshgrid(values, values))
    unsigned = [[int(n) % 2**bits for n in side] for side in (x, y)]
    signed = [[n - 2**bits * (n >> bits - 1) for n in side] for side in unsigned]

    def check(actual, numbers):
        assert [int(n) % 2**bits for n in actual] == [n % 2**bits for n in numbers]

    counts = {
        "ctpop": int.bit_count,
        "ctlz": lambda n: bits - n.bit_length(),
        "cttz": lambda n: (n & -n).bit_length() - 1 if n else bits,
    }
    for op, count in counts.items():
        check(run(f"math.{op} %x0 : T0", x, backend=backend), map(count, unsigned[0]))
    for op, sides in ("hfusion.mulext", signed), ("arith.mului_extended", unsigned):
        low, high = run(f"{op} %x0, %x1 : T0", x, y, results=[name] * 2, backend=backend)
        products = [a * b for a, b in zip(*sides, strict=True)]
        check(low, products)
        check(high, [product >> bits for product in products])
    op = "arith.addui_extended %x0, %x1 : T0, tensor<?xi1>"
    total, carry = run(op, x, y, results=[name, "i1"], backend=backend)
    sums = [a + b for a, b in zip(*unsigned, strict=True)]
    check(total, sums)
    check(carry, [n >> bits for n in sums])
