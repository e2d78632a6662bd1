"""How two tensors differ, and where."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from .. import userfiles
from .printing import as_array, block_sizes

# (rtol, atol), as in torch.testing.assert_close; other dtypes must be equal.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
    torch.complex64: (1.3e-6, 1e-5),
    torch.complex128: (1e-7, 1e-7),
}
_MOST_CELLS = 32  # Along each side of a heat map, so that it fits a terminal.
_LEGEND = "'.' within tolerance, 1-9 ninths of the largest error, 'N' a NaN or an infinity differs"


@dataclass(frozen=True)
class Comparison:
    """Errors are absolute, and taken where both values are finite. NaN equals NaN."""

    mismatches: int
    max_error: float
    mean_error: float
    # The mismatch with the largest error, and the actual and the expected value there.
    worst: tuple[int, ...] | None
    worst_values: tuple[complex, complex] | None
    nans: tuple[int, int]
    infinities: tuple[int, int]
    # Each element's error: 0 within tolerance, inf where a NaN or an infinity differs.
    errors: np.ndarray = field(repr=False, compare=False)
    block: tuple[int, int] | None = None

    def __bool__(self) -> bool:
        return not self.mismatches

    def __str__(self) -> str:
        return self.summary() if self else f"{self.summary()}\n{self.heat_map()}"

    def summary(self) -> str:
        lines = [
            f"{self.mismatches} of {self.errors.size} elements differ",
            f"largest error {self.max_error:.4g}, mean error {self.mean_error:.4g}",
        ]
        if self.worst is not None and self.worst_values:
            lines.append("worst at {}: actual {}, expected {}".format(list(self.worst), *self.worst_values))
        for name, counts in (("NaN", self.nans), ("infinite", self.infinities)):
            lines += ["{}: {} actual, {} expected".format(name, *counts)] if any(counts) else []
        return "\n".join(lines)

    def block_errors(self) -> np.ndarray:
        """The largest error of each block. Leading dimensions are stacked as rows."""
        matrix, (rows, columns) = self._matrix(), self._block()
        if not matrix.size:
            return np.zeros((0, 0))
        by_row = np.maximum.reduceat(matrix, range(0, matrix.shape[0], rows), axis=0)
        return np.maximum.reduceat(by_row, range(0, matrix.shape[1], columns), axis=1)

    def heat_map(self) -> str:
        def cell(error: float) -> str:
            return "N" if math.isinf(error) else str(math.ceil(error / self.max_error * 9)) if error else "."

        rows, columns = self._block()
        lines = [f"{i * rows:6} {' '.join(map(cell, row))}" for i, row in enumerate(self.block_errors())]
        return "\n".join([f"blocks of {rows} x {columns}: {_LEGEND}", *lines])

    def save_heat_map(self, path: userfiles.StrPath) -> None:
        """Writes a PNG: white within tolerance, red by error, blue where a NaN or an infinity differs."""
        try:
            from matplotlib import colormaps
            from matplotlib.figure import Figure
        except ImportError:
            raise ImportError("a PNG heat map needs matplotlib: pip install matplotlib") from None
        if not self.errors.size:
            raise ValueError("an empty tensor has no heat map")
        errors, (rows, columns) = self.block_errors(), self._block()
        figure = Figure(layout="constrained")
        axes = figure.subplots()
        image = axes.imshow(
            np.ma.masked_invalid(np.where(errors == 0, -1, errors)),
            cmap=colormaps["autumn_r"].with_extremes(bad="tab:blue", under="white"),
            vmin=0,
            vmax=self.max_error or 1,
            extent=(0, errors.shape[1] * columns, errors.shape[0] * rows, 0),
            aspect="auto",
            interpolation="nearest",
        )
        axes.set(
            xlabel="column", ylabel="row", title=f"{self.mismatches} of {self.errors.size} elements differ"
        )
        figure.colorbar(image, label=f"largest error in {rows} x {columns} (blue: NaN or infinity)")
        figure.savefig(path, format="png")

    def _matrix(self) -> np.ndarray:
        errors = np.atleast_2d(self.errors)
        return errors.reshape(math.prod(errors.shape[:-1]), errors.shape[-1])

    def _block(self) -> tuple[int, int]:
        rows, columns = (1 << (max(size - 1, 0) // _MOST_CELLS).bit_length() for size in self._matrix().shape)
        return self.block or (rows, columns)


def compare(
    actual: torch.Tensor,
    expected: torch.Tensor,
    *,
    rtol: float | None = None,
    atol: float | torch.Tensor | None = None,
    block: int | Sequence[int] | None = None,
) -> Comparison:
    """True if every element is within `atol + rtol * |expected|`; the defaults suit the coarser dtype."""
    if actual.shape != expected.shape:
        raise ValueError(f"the shapes differ: actual {tuple(actual.shape)}, expected {tuple(expected.shape)}")
    usual = max(TOLERANCES.get(tensor.dtype, (0.0, 0.0)) for tensor in (actual, expected))
    rtol, atol = usual[0] if rtol is None else rtol, usual[1] if atol is None else atol
    slack = as_array(atol.expand(actual.shape)).ravel() if isinstance(atol, torch.Tensor) else atol

    a, b = as_array(actual).ravel(), as_array(expected).ravel()
    is_finite = np.isfinite(a) & np.isfinite(b)
    with np.errstate(all="ignore"):
        distance = np.where(is_finite, _distance(a, b), 0)
        is_wrong = distance > slack + rtol * np.abs(b.astype(np.result_type(b, np.float64)))
    errors = np.where(is_wrong, distance, 0)
    errors[~is_finite & (a != b) & ~(np.isnan(a) & np.isnan(b))] = np.inf

    worst = int(errors.argmax()) if errors.any() else None
    return Comparison(
        mismatches=int(np.count_nonzero(errors)),
        max_error=float(distance.max(initial=0)),
        mean_error=float(distance.sum() / max(is_finite.sum(), 1)),
        worst=None if worst is None else tuple(map(int, np.unravel_index(worst, actual.shape))),
        worst_values=None if worst is None else (a[worst].item(), b[worst].item()),
        nans=(int(np.isnan(a).sum()), int(np.isnan(b).sum())),
        infinities=(int(np.isinf(a).sum()), int(np.isinf(b).sum())),
        errors=errors.reshape(actual.shape),
        block=None if block is None else block_sizes(block),
    )


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if np.result_type(a, b).kind in "iu":  # fp64 cannot tell large integers apart
        return (np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)).astype(np.float64)
    wide = np.result_type(a, b, np.float64)
    return np.abs(a.astype(wide) - b.astype(wide))
