"""Writes `hfusion_py/numerics/polynomials.py`: Chebyshev interpolants, for `formulas.py`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpmath as mp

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


def scaled_erfc(t: Any) -> Any:
    x = 1 / t - 1
    return mp.erfc(x) * mp.exp(x * x) / t


ERFC = "erfc(x) e^(x^2) / t, of t = 1 / (1 + x)."
FITS: list[tuple[str, str, Callable[[Any], Any], float, float, int]] = [
    ("ERFINV_CENTER", "erfinv(x) / x, of w = -log(1 - x^2).", erfinv_ratio, 0, 5, 10),
    ("ERFINV_TAIL", "The same, of sqrt(w).", lambda root: erfinv_ratio(root**2), 2, 4, 12),
    ("I0_TAIL", "I0(x) sqrt(x) / e^x, of 1 / x.", scaled_i0, 0, 0.25, 10),
    ("ERFC_F32", ERFC, scaled_erfc, 0.0625, 0.6875, 10),
    ("ERFC_F64", ERFC, scaled_erfc, 0.03125, 0.6875, 28),
]


def main() -> None:
    mp.mp.dps = 50
    text = HEADER + "\n"
    for name, meaning, function, low, high, count in FITS:
        center = (low + high) / 2
        span = [low - center, high - center]
        fitted = mp.chebyfit(lambda x, f=function, c=center: f(x + c), span, count)
        rows = "".join(f"        {float(number)!r},\n" for number in reversed(fitted))
        text += f'\n{name} = Fit(\n    {center},\n    (\n{rows}    ),\n)\n"""{meaning}"""\n'
    OUTPUT.write_text(text)


if __name__ == "__main__":
    main()
