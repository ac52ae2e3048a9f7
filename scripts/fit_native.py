"""Derives the polynomials and the split constants of the native backend's functions.

Run `python scripts/fit_native.py > hfusion_py/backends/native/coefficients.py`.
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

DIGITS = {32: 24, 64: 53}
NODES = 120
# From here on erf rounds to 1 in f32.
ERF_LIMIT = 3.95
TURNS_LIMIT = 2**17
# For fast_math: from its limit on, each of these is within FAST_ERROR of 1.
RATIOS = {"ERF": (mp.erf, 3.5), "TANH": (mp.tanh, 7.3)}
FAST_ERROR = 1.2e-6


class Fit(NamedTuple):
    """P(t) stands for `target(t)`, and an error in P, times `weight(t)`, is a relative one."""

    name: str
    formula: str
    low: float
    high: float
    target: Callable
    weight: Callable
    allowed: dict[int, float]
    """For each width, the greatest relative error, in units of its last digit."""


def odd_series(name, function, reach, allowed):
    return Fit(
        name.upper(),
        f"{name}(r) = r + r^3 * P(r^2)",
        0,
        reach**2,
        lambda t: (function(mp.sqrt(t)) / mp.sqrt(t) - 1) / t,
        lambda t: t * mp.sqrt(t) / function(mp.sqrt(t)),
        {32: allowed, 64: allowed},
    )


FITS = [
    Fit(
        "EXP",
        "e^r = 1 + r + r^2 * P(r)",
        -0.347,
        0.347,
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        {32: 0.5, 64: 0.5},
    ),
    Fit(
        "FAST_EXP",
        "The same, to the digits that fast_math needs",
        -0.347,
        0.347,
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.exp(r),
        {32: 16},
    ),
    Fit(
        "EXP2",
        "2^r = 1 + r * P(r)",
        -0.501,
        0.501,
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r,
        {32: 0.5, 64: 0.5},
    ),
    Fit(
        "LOG",
        "log(1 + f) = f + f^2 * P(f)",
        -0.293,
        0.415,
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / abs(mp.log1p(f)),
        {32: 0.8, 64: 0.5},
    ),
    Fit(
        "POWER_LOG2",
        "log2(1 + f) = f * P(f), to the digits that a power in f32 needs",
        -0.293,
        0.415,
        lambda f: mp.log(1 + f, 2) / f,
        lambda f: f / mp.log(1 + f, 2),
        {64: 2**29 / 128},
    ),
    Fit(
        "ERF",
        "erf(x) = 1 - e^-(x + x * P(x))",
        0,
        ERF_LIMIT,
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        {32: 0.7},
    ),
    odd_series("sin", mp.sin, 1.59, 0.5),
    odd_series("tan", mp.tan, 0.8, 0.5),
    odd_series("asin", mp.asin, 0.5, 0.3),
    odd_series("atan", mp.atan, 1, 0.5),
]


def rounded(number, digits):
    with mp.workprec(digits):
        return +number


def fit_terms(fit, count, digits):
    """Least squares at Chebyshev's nodes, which comes close to the least greatest error."""
    middle, radius = (fit.high + fit.low) / 2, (fit.high - fit.low) / 2
    nodes = [middle + radius * mp.cospi(mp.mpf(2 * n + 1) / (2 * NODES)) for n in range(NODES)]
    columns = [[fit.weight(t) for t in nodes]]
    while len(columns) < count:
        columns.append([entry * t for entry, t in zip(columns[-1], nodes, strict=True)])
    rest = [fit.target(t) * weight for t, weight in zip(nodes, columns[0], strict=True)]
    gram = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
    # Each coefficient is rounded in turn, and the later ones make up for it.
    terms = []
    for n, column in enumerate(columns):
        solution = mp.lu_solve(gram[n:, n:], [mp.fdot(rest, later) for later in columns[n:]])
        terms.append(rounded(solution[0], digits))
        rest = [left - terms[-1] * entry for left, entry in zip(rest, column, strict=True)]
    return terms, max(map(abs, rest)) * 2**digits


def shortest_fit(fit, bits):
    for count in range(3, 30):
        terms, error = fit_terms(fit, count, DIGITS[bits])
        if error <= fit.allowed[bits]:
            return terms
    raise ValueError(f"no polynomial is good enough for {fit.name}")


def fit_ratio(function, limit, upper, lower):
    """Of an odd function as `x * P(x^2) / Q(x^2)`, by Lawson's reweighted least squares."""
    x = limit * np.sin(np.linspace(0.001, np.pi / 2, 10 * NODES))
    wanted = np.array([float(function(one) / one) for one in x])
    powers = np.vander((x / limit) ** 2, max(upper, lower), increasing=True)
    system = np.hstack([powers[:, :upper] / wanted[:, None], -powers[:, 1:lower]])
    weights, denominator = np.ones_like(x), np.ones_like(x)
    for _ in range(200):
        rows = np.sqrt(weights) / denominator
        terms = np.linalg.lstsq(system * rows[:, None], rows)[0]
        p, q = terms[:upper], np.append(1, terms[upper:])
        denominator = powers[:, :lower] @ q
        errors = abs(powers[:, :upper] @ p / denominator / wanted - 1)
        weights = weights * errors / (weights @ errors)
    scaled = [np.float32(one / limit ** (2.0 * np.arange(len(one)))) for one in (p, q)]
    return scaled, errors.max()


def shortest_ratio(function, limit):
    for count in range(5, 16):
        terms, error = fit_ratio(function, limit, count // 2, count - count // 2)
        if error <= FAST_ERROR:
            return terms
    raise ValueError("no ratio is good enough")


def parts(number, *digits):
    """Numbers of so many digits each, whose sum is nearest to `number`."""
    found = []
    for count in digits:
        found.append(rounded(number - sum(found), count))
    return found


def print_table(name, comment, rows):
    print(f"\n# {comment}\n{name}: dict[int, tuple[float, ...]] = {{")
    for bits, numbers in rows.items():
        print(f"    {bits}: (", *(f"        {float(n)!r}," for n in numbers), "    ),", sep="\n")
    print("}")


def main():
    mp.mp.dps = 90
    print(
        '"""Written by `scripts/fit_native.py`. Tables are by width; constant terms come first."""'
    )
    print(f"\nERF_LIMIT = {ERF_LIMIT}\nTURNS_LIMIT = {TURNS_LIMIT}")
    print("\n# The product of each but the last with a count of half turns is exact in f64.")
    short = (f"    {float(part)!r}," for part in parts(mp.pi, 33, 33, 33, 53))
    print("PI_IN_SHORT_PARTS = (", *short, ")", sep="\n")
    print_table("PI", "In parts.", {bits: parts(mp.pi, n, n, n) for bits, n in DIGITS.items()})
    ln2 = {bits: parts(mp.ln2, n - 11, n) for bits, n in DIGITS.items()}
    print_table("LN2", "In parts; the product of the first with an exponent is exact.", ln2)
    for fit in FITS:
        print_table(fit.name, fit.formula, {bits: shortest_fit(fit, bits) for bits in fit.allowed})
    for name, (function, limit) in RATIOS.items():
        print(f"\n# The limit of x, and the P and Q of x * P(x^2) / Q(x^2).\nFAST_{name} = (")
        print(f"    {limit},")
        for terms in shortest_ratio(function, limit):
            print("    (", *(f"        {float(term)!r}," for term in terms), "    ),", sep="\n")
        print(")")


if __name__ == "__main__":
    main()
