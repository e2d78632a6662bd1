"""Prints the coefficients in `language/polynomials.py` and `ops/pointwise/gelu.py`, and each fit's error."""

import math

import numpy as np


def minimax(basis: np.ndarray, wanted: np.ndarray) -> tuple[tuple[float, ...], float]:
    """Lawson's method: least squares, with ever more weight where the error is large."""
    weights = np.ones_like(wanted)
    for _ in range(200):
        root = np.sqrt(weights)
        coefficients = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        errors = np.abs(basis @ coefficients - wanted)
        weights *= errors / (weights @ errors)
    return tuple(float(f"{each:.9g}") for each in coefficients), float(errors.max())


def main() -> None:
    fraction = np.linspace(-0.5, 0.5, 1000)[:, None]
    basis = fraction ** np.arange(1, 6) / 2**fraction
    print("_EXP2", *minimax(basis, 1 - 2 ** -fraction[:, 0]))

    size = np.linspace(0, 7, 1000)[:, None]
    tail = np.array([0.5 * math.erfc(each / math.sqrt(2)) for each in size[:, 0]])
    basis = np.exp(-0.5 * size**2) * (1 + 0.275 * size) ** -np.arange(1.0, 7)
    print("_TAIL", *minimax(basis, tail))


if __name__ == "__main__":
    main()
