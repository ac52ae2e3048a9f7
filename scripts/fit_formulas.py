"""Writes `hfusion_py/numerics/polynomials.py`: the polynomials that formulas use."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "hfusion_py/numerics/polynomials.py"

HEADER = '''"""Written by `scripts/fit_formulas.py`."""

from typing import NamedTuple


class Fit(NamedTuple):
    center: float
    coefficients: tuple[float, ...]
    """Of the powers of `x - center`, from the constant term up."""
'''


def erfinv_ratio(w: Any) -> Any:
    x = mp.sqrt(1 - mp.exp(-w))
    return mp.erfinv(x) / x


def scaled_i0(t: Any) -> Any:
    return mp.besseli(0, 1 / t) * mp.exp(-1 / t) / mp.sqrt(t)


def tanh_excess(square: Any) -> Any:
    x = mp.sqrt(square)
    return (mp.tanh(x) / x - 1) / square


def expm1_excess(x: Any) -> Any:
    return mp.hyp1f1(1, 3, x) / 2


def scaled_erfc(t: Any) -> Any:
    x = 1 / t - 1
    return mp.erfc(x) * mp.exp(x * x) / t


ERFC = "erfc(x) e^(x^2) / t, of t = 1 / (1 + x)."
LOGIT = "log(p / (1 - p)) / x for the normal CDF p, in powers of x^2. It gives p within 5e-8."
FITS: list[tuple[str, str, Callable[[Any], Any], float, float, int]] = [
    ("ERFINV_CENTER", "erfinv(x) / x, of w = -log(1 - x^2).", erfinv_ratio, 0, 5, 10),
    ("ERFINV_TAIL", "The same, of sqrt(w).", lambda root: erfinv_ratio(root**2), 2, 4, 12),
    ("I0_TAIL", "I0(x) sqrt(x) / e^x, of 1 / x.", scaled_i0, 0, 0.25, 10),
    ("TANH_SMALL", "(tanh(x) / x - 1) / x^2, of x^2.", tanh_excess, 0, 1 / 16, 3),
    ("EXPM1_SMALL", "(expm1(x) / x - 1) / x.", expm1_excess, -0.41, 0.41, 5),
    ("ERFC_F32", ERFC, scaled_erfc, 0.0625, 0.6875, 10),
    ("ERFC_F64", ERFC, scaled_erfc, 0.03125, 0.6875, 28),
]


def normal_logit(count: int = 7) -> list[float]:
    """A minimax fit by Lawson's iteration, weighted by the error that it leaves in the CDF.

    That error is also held small in proportion to the lower tail, as far as -4.2. Beyond the
    points, only the positive leading term matters: it takes the CDF to 0 and 1.
    """
    x = np.linspace(1e-3, 9, 1500)
    tail = np.array([float(mp.ncdf(-point)) for point in x])
    allowed = np.minimum(3e-8 / (tail * (1 - tail)), 4e-4 * np.exp(5 * np.maximum(x - 4.2, 0)))
    terms = (x[:, None] / 4) ** (2 * np.arange(count) + 1) / allowed[:, None]
    wanted, weights = (np.log1p(-tail) - np.log(tail)) / allowed, np.ones(len(x))
    for _ in range(300):
        fitted = np.linalg.lstsq(terms * weights[:, None] ** 0.5, wanted * weights**0.5)[0]
        weights *= abs(terms @ fitted - wanted)
        weights /= weights.sum()
    return [float(np.float32(term / 4 ** (2 * n + 1))) for n, term in enumerate(fitted)]


def main() -> None:
    mp.mp.dps = 50
    text = HEADER + "\n"
    for name, meaning, function, low, high, count in FITS:
        center = 0 if name.endswith("SMALL") else (low + high) / 2
        span = [low - center, high - center]
        fitted = mp.chebyfit(lambda x, f=function, c=center: f(x + c), span, count)
        rows = "".join(f"        {float(number)!r},\n" for number in reversed(fitted))
        text += f'\n{name} = Fit(\n    {center},\n    (\n{rows}    ),\n)\n"""{meaning}"""\n'
    rows = "".join(f"    {number!r},\n" for number in normal_logit())
    text += f'\nNORMAL_LOGIT = (\n{rows})\n"""{LOGIT}"""\n'
    OUTPUT.write_text(text)


if __name__ == "__main__":
    main()
