"""Prints the fitted coefficients of gems' maths functions, lowest power first, and each fit's largest error.

Each fit is linear: it finds the `c` for which `basis @ c` is nearest to `wanted` at every point of a grid. A
relative error is fitted by dividing both sides by the function. The last digits depend on the BLAS in use.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

_POINTS, _ITERATIONS = 1000, 200


class Fit(NamedTuple):
    place: str  # Of the constant, as `module:name`.
    basis: np.ndarray
    wanted: np.ndarray
    solve: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def error_of(self, coefficients: Iterable[float]) -> float:
        return float(np.abs(self.basis @ np.array(coefficients) - self.wanted).max())


def minimax(basis: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Lawson's method: least squares, with ever more weight where the error is large."""
    weights = np.ones_like(wanted)
    for _ in range(_ITERATIONS):
        root = np.sqrt(weights)
        coefficients = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        errors = np.abs(basis @ coefficients - wanted)
        weights *= errors / (weights @ errors)
    return coefficients


def minimax_in_fp32(basis: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Rounds one coefficient at a time, and fits the later ones again so that they make up for it."""
    coefficients = np.zeros(basis.shape[1])
    for k in range(len(coefficients)):
        coefficients[k] = np.float32(minimax(basis[:, k:], wanted - basis @ coefficients)[0])
    return coefficients


def _grid(low: float, high: float) -> np.ndarray:
    """As a column."""
    return np.linspace(low, high, _POINTS)[:, None]


def _relative(
    place: str, terms: np.ndarray, exact: np.ndarray, known: np.ndarray | float = 0, solve=minimax_in_fp32
) -> Fit:
    """For `exact = known + terms @ c`."""
    return Fit(place, terms / exact, (1 - known / exact)[:, 0], solve)


def _of_the_compiler() -> Iterator[Fit]:
    module = "gems.compiler.codegen.maths"
    x = _grid(-math.log(2) / 2, math.log(2) / 2)
    yield _relative(f"{module}:_EXP", x ** np.arange(1, 7), np.exp(x), known=1)
    x = _grid(-0.5, 0.5)
    yield _relative(f"{module}:_EXP2", x ** np.arange(1, 7), np.exp2(x), known=1)
    x = _grid(-1 / 3, 1 / 3)
    yield _relative(f"{module}:_LOG", x ** np.arange(2, 11), np.log1p(x), known=x)
    x = _grid(1e-4, 0.625)
    yield _relative(f"{module}:_TANH", x ** np.arange(3, 12, 2), np.tanh(x), known=x)
    x = _grid(1e-4, 0.925)
    yield _relative(f"{module}:_ERF", x ** np.arange(1, 12, 2), special.erf(x), known=x)
    x = _grid(0.925, 4)
    weight = (
        math.log(2) * special.erfc(x) / special.erf(x)
    )  # From an error in log2(erfc) to a relative one in erf.
    wanted = np.log2(special.erfc(x)) * weight
    yield Fit(f"{module}:_LOG2_ERFC", x ** np.arange(1, 8) * weight, wanted[:, 0], minimax_in_fp32)


def _of_erfinv() -> Iterator[Fit]:
    centre, root = _grid(1e-6, 5), _grid(math.sqrt(5), 4)  # The last fp32 below 1 has w = 15.9.
    for name, w, variable in (("_CENTRE", centre, centre - 2.5), ("_TAIL", root**2, root - 3)):
        x = np.sqrt(-np.expm1(-w))
        place = f"gems.language.formulas.special:{name}"
        yield _relative(place, variable ** np.arange(10), special.erfinv(x) / x)


def _of_gelu() -> Iterator[Fit]:
    x = _grid(-0.5, 0.5)
    yield _relative("gems.language.polynomials:_EXP2", x ** np.arange(1, 6), 2**x, known=1, solve=minimax)
    x = _grid(0, 7)
    basis = np.exp(-0.5 * x**2) * (1 + 0.275 * x) ** -np.arange(1.0, 7)
    yield Fit("gems.ops.pointwise.gelu:_TAIL", basis, special.ndtr(-x[:, 0]), minimax)


FITS = [*_of_the_compiler(), *_of_erfinv(), *_of_gelu()]

if __name__ == "__main__":
    for fit in FITS:
        found = fit.solve(fit.basis, fit.wanted)
        digits = [str(np.float32(c)) if fit.solve is minimax_in_fp32 else f"{c:.9g}" for c in found]
        print(f"{fit.place} = ({', '.join(digits)})  # {fit.error_of(found):.2g}")
