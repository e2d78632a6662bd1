"""Which inputs each output along one axis is made of, and with what weights.

These depend only on sizes, so they are worked out once, on the host, with torch's roundings.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FloatType = type[np.float32] | type[np.float64]


@dataclass(frozen=True, eq=False)
class Taps:
    """A sparse matrix with a row for each output. The index -1 fills up short rows."""

    inputs: int
    indices: NDArray
    weights: NDArray | None = None  # Without them each output is a copy of its only input.

    @property
    def outputs(self) -> int:
        return len(self.indices)

    def transposed(self) -> Taps:
        """The taps of the gradient."""
        exists = self.indices >= 0
        pairs = self.indices[exists] * self.outputs + exists.nonzero()[0]
        pairs, merged = np.unique(pairs, return_inverse=True)
        rows, columns = np.divmod(pairs, self.outputs)
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
        indices = np.full((self.inputs, slots.max(initial=0) + 1), -1)
        weights = np.zeros(indices.shape)
        indices[rows, slots] = columns
        weights[rows, slots] = np.bincount(merged, None if self.weights is None else self.weights[exists])
        return Taps(self.outputs, indices, weights)

    def outer(self, inner: Taps) -> Taps:
        """For this axis merged with the one inside it. Both must have weights."""
        assert self.weights is not None and inner.weights is not None
        rows, columns = self.indices[:, None, :, None], inner.indices[None, :, None, :]
        indices = np.where((rows < 0) | (columns < 0), -1, rows * inner.inputs + columns)
        weights = np.kron(self.weights, inner.weights)
        return Taps(self.inputs * inner.inputs, indices.reshape(weights.shape), weights)

    def interleaved(self, count: int) -> Taps:
        """For an axis that is merged with the `count` elements inside it."""
        indices = self.indices[:, None, :]
        indices = np.where(indices < 0, -1, indices * count + np.arange(count)[:, None])
        weights = None if self.weights is None else self.weights.repeat(count, 0)
        return Taps(self.inputs * count, indices.reshape(self.outputs * count, -1), weights)


def index_ranges(starts: NDArray, ends: NDArray) -> NDArray:
    """A row of indices from each start to its end."""
    indices = starts[:, None] + np.arange((ends - starts).max(initial=1))
    return np.where(indices < ends[:, None], indices, -1)


@dataclass(frozen=True)
class ResizeAxis:
    inputs: int
    outputs: int
    scale: float | None
    align_corners: bool
    float_type: FloatType

    @property
    def step(self) -> np.floating:
        """From one output to the next, in inputs."""
        inputs, outputs = self.inputs - self.align_corners, self.outputs - self.align_corners
        if self.scale and not self.align_corners:
            return self.float_type(1 / self.scale)
        return self.float_type(inputs) / self.float_type(outputs) if outputs else self.float_type(0)

    def source_coordinates(self, before: float, after: float = 0) -> NDArray:
        """`(output + before) * step - after`, rounded once, as by a fused multiply-add."""
        return ((np.arange(self.outputs) + before) * float(self.step) - after).astype(self.float_type)

    @property
    def centres(self) -> NDArray:
        return self.source_coordinates(0) if self.align_corners else self.source_coordinates(0.5, 0.5)

    def floor_and_fraction(self, coordinates: NDArray) -> tuple[NDArray, NDArray]:
        """As columns: the input at or below each coordinate, and the distance from it."""
        below = np.minimum(np.floor(coordinates), self.inputs - 1)[:, None]
        return below.astype(np.int64), np.clip(coordinates[:, None] - below, 0, 1).astype(np.float64)


def nearest(axis: ResizeAxis, shift: float) -> Taps:
    coordinates = axis.source_coordinates(shift).astype(np.float32)
    return Taps(axis.inputs, axis.floor_and_fraction(coordinates)[0])


def nearest_to_centres(axis: ResizeAxis) -> Taps:
    """`nearest` with a shift of a half, but for rounding."""
    coordinates = (axis.centres.astype(np.float64) + 0.5).astype(np.float32)
    return Taps(axis.inputs, axis.floor_and_fraction(coordinates)[0])


def nearest_by_ranges(axis: ResizeAxis, shift: float) -> Taps:
    """As the gradient on a GPU has it: each input owns a range of outputs, which rounds differently."""
    inverse = np.float32(axis.scale) if axis.scale else np.float32(axis.outputs) / np.float32(axis.inputs)
    firsts = np.ceil((np.arange(axis.inputs + 1) * float(inverse) - shift).astype(np.float32))
    owners = np.searchsorted(firsts, np.arange(axis.outputs), "right") - 1
    return Taps(axis.inputs, np.where(owners < axis.inputs, owners, -1)[:, None])


def linear(axis: ResizeAxis) -> Taps:
    below, fraction = axis.floor_and_fraction(np.maximum(axis.centres, 0))
    return Taps(axis.inputs, np.minimum(below + [0, 1], axis.inputs - 1), np.hstack([1 - fraction, fraction]))


def cubic(axis: ResizeAxis) -> Taps:
    (below, fraction), steps = axis.floor_and_fraction(axis.centres), np.arange(-1, 3)
    return Taps(
        axis.inputs, np.clip(below + steps, 0, axis.inputs - 1), keys_cubic(abs(fraction - steps), -0.75)
    )


def antialiased(axis: ResizeAxis, kernel: Callable[[NDArray], NDArray], radius: int) -> Taps:
    """When shrinking, the filter is stretched to cover all inputs."""
    stretch, centres = max(axis.step, axis.float_type(1)), axis.source_coordinates(0.5)
    starts, ends = (
        ((centres + side * axis.float_type(radius) * stretch).astype(np.float64) + 0.5).astype(np.int64)
        for side in (-1, 1)
    )
    indices = index_ranges(np.maximum(starts, 0), np.minimum(ends, axis.inputs))
    distances = abs(indices - centres[:, None] + 0.5) / stretch
    weights = np.where((indices >= 0) & (distances < radius), kernel(distances), 0)
    totals = weights.sum(1, keepdims=True)
    return Taps(axis.inputs, indices, weights / np.where(totals, totals, 1))


def triangle(distance: NDArray) -> NDArray:
    return 1 - distance


def keys_cubic(distance: NDArray, a: float = -0.5) -> NDArray:
    """The kernel of Keys' "Cubic convolution interpolation for digital image processing" (1981).

    torch takes a = -0.75, except with antialiasing.
    """
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * a)


def lanczos(distance: NDArray) -> NDArray:
    """With three lobes."""
    return np.sinc(distance) * np.sinc(distance / 3)
