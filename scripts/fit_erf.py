"""Derives the coefficients of the numpy backend's f32 erf, which is tanh(x + x * P(x^2)).

Run `python scripts/fit_erf.py` and copy the output to `hfusion_py/backends/numpy/routines/erf.py`.
"""

import mpmath
import numpy as np

DEGREE = 7
# From here on erf rounds to 1 in f32.
LIMIT = 3.95


def minimax(basis, target, weight):
    """Lawson's method: least squares, with ever more weight where the error is greatest."""
    emphasis = np.ones_like(target)
    for _ in range(2000):
        scale = weight * np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * scale[:, None], target * scale)[0]
        error = np.abs(basis @ solution - target) * weight
        emphasis *= error / (emphasis @ error)
    return solution


def main():
    mpmath.mp.dps = 40
    x = np.linspace(1e-3, LIMIT, 1500)
    erf = np.array([float(mpmath.erf(point)) for point in x])
    target = np.array([float(mpmath.atanh(mpmath.erf(point))) for point in x]) / x - 1
    # The relative change in erf, in units of 2^-24, that a change in P brings.
    weight = x * (1 - erf**2) / erf * 2**24
    basis = np.vander(x**2, DEGREE + 1, increasing=True)

    # Each coefficient is rounded to f32 in turn, and the later ones make up for it.
    coefficients = []
    for power in range(DEGREE + 1):
        coefficients.append(np.float32(minimax(basis[:, power:], target, weight)[0]))
        target = target - basis[:, power] * float(coefficients[-1])
    print(f"# Error of the fit: {np.max(np.abs(target) * weight):.2f} * 2^-24")
    print(*(f"{coefficient!s}," for coefficient in coefficients), sep="\n")


if __name__ == "__main__":
    main()
