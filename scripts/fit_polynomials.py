"""Prints the coefficients in src/cpu/math/MathPolynomials.cpp, from the constant term up."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special  # type: ignore[import-untyped]

Array = NDArray[Any]
LN2 = np.log(2)


class Fit(NamedTuple):
    """function(x) is approximated by lead(x) + factor(x) * P(x ** power), for x in `interval`."""

    function: Callable[[Array], Array]
    lead: Callable[[Array], Array]
    factor: Callable[[Array], Array]
    interval: tuple[float, float]
    terms: int
    power: int = 1
    #: The error that counts as one; an ulp of the function unless given.
    unit: Callable[[Array], Array] | None = None
    dtype: type[np.floating] = np.float32


def ulp(values: Array) -> Array:
    return np.spacing(np.abs(values).astype(np.float32)).astype(np.float64)


def minimax(basis: Array, target: Array) -> Array:
    """Lawson's algorithm: least squares, with ever more weight where the error is large."""
    weights = np.ones(len(target))
    for _ in range(300):
        root = np.sqrt(weights)
        solution: Array = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        weights *= np.abs(basis @ solution - target) + 1e-12
        weights /= weights.sum()
    return solution


def solve(fit: Fit) -> tuple[list[np.floating], float]:
    """Rounds one coefficient at a time, so that the later ones make up for it."""
    x = np.linspace(*fit.interval, 1000, dtype=np.float64)
    unit = fit.unit(x) if fit.unit else ulp(fit.function(x))
    basis = (fit.factor(x) / unit)[:, None] * np.vander(x**fit.power, fit.terms, increasing=True)
    error = (fit.function(x) - fit.lead(x)) / unit
    coefficients = []
    for k in range(fit.terms):
        coefficients.append(fit.dtype(minimax(basis[:, k:], error)[0]))
        error = error - basis[:, k] * float(coefficients[-1])
    return coefficients, float(np.abs(error).max())


def relative(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: np.abs(function(x)) * 2.0**-24


def log2_1p(x: Array) -> Array:
    return np.asarray(np.log1p(x) / LN2)


def log2_of_ratio(x: Array) -> Array:
    return np.asarray(2 * np.arctanh(x) / LN2)


def log2_erfc(x: Array) -> Array:
    return np.asarray(np.log2(special.erfc(x)))


def erfc_unit(x: Array) -> Array:
    return np.asarray(2.0**-24 / LN2 / special.erfc(x))


one, zero, same, square = np.ones_like, np.zeros_like, np.positive, np.square
HALF_LN2 = (-0.3467, 0.3467)
FITS = {
    "exp": Fit(np.exp, one, same, HALF_LN2, 5),
    "exp2": Fit(np.exp2, one, same, (-0.5, 0.5), 5),
    "expm1": Fit(np.expm1, same, square, HALF_LN2, 5),
    "tanh": Fit(np.tanh, same, lambda x: x**3, (1e-3, 0.1734), 3, power=2),
    "log": Fit(np.log1p, same, square, (-0.25, 0.5), 9),
    "log2": Fit(log2_1p, lambda x: x * float(np.float32(1 / LN2)), same, (-0.2929, 0.4143), 9),
    "sin": Fit(np.sin, same, lambda x: x**3, (1e-3, 1.6), 4, power=2),
    "erf near zero": Fit(special.erf, same, same, (1e-3, 1), 6, power=2),
    "erf tail": Fit(log2_erfc, zero, one, (1, 4), 6, unit=erfc_unit),
    "pow: log2": Fit(log2_of_ratio, zero, same, (1e-3, 0.1716), 5, 2, relative(log2_of_ratio), np.float64),
    "pow: exp2": Fit(np.exp2, one, same, (-0.5, 0.5), 6, 1, relative(np.exp2), np.float64),
}

if __name__ == "__main__":
    for name, fit in FITS.items():
        coefficients, error = solve(fit)
        print(f"{name} ({error:.2g} ulp): {{{', '.join(map(str, coefficients))}}}")
