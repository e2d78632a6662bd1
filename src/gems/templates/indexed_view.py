"""The elements of an array that an index picks, for `gather` to read and `scatter` to write."""

from __future__ import annotations

from dataclasses import dataclass

import triton
import triton.language as tl

from ..meta.array import Array
from ..meta.declining import require
from ..meta.shapes import Shape, with_size
from .elementwise import for_each


@triton.jit
def wrap_index(index, extent, WRAPS: tl.constexpr):
    """The index counted from the start, and whether it is in range."""
    if index.dtype != tl.int64:
        index = index.to(extent.dtype)
    if WRAPS:
        index = tl.where(index < 0, index + extent, index)
    return index, (index >= 0) & (index < extent)


@triton.jit
def _assert_in_range(index, extent, WRAPS: tl.constexpr, active):
    tl.device_assert(wrap_index(index, extent, WRAPS)[1] | ~active, "index out of range")


@dataclass(frozen=True)
class IndexedView:
    """An element of `index` picks the offset `coordinates * strides + value * index_stride` in `array`."""

    array: Array
    strides: Shape  # 0 along the dimensions where only the index tells elements apart.
    index: Array
    extent: int  # The size of the indexed dimension.
    index_stride: int  # Its stride.
    wraps: bool = False  # Negative values count from `extent`.
    original_index: Array | None = None  # Before it was broadcast over slices, which may be empty.

    @property
    def shape(self) -> Shape:
        return self.index.shape

    def check(self) -> IndexedView:
        """Fails on an index out of range, in a launch of its own."""
        index = without_broadcast(self.original_index or self.index)
        require(self.extent or not index.numel)
        for_each(_assert_in_range, index.shape, index, self.extent, self.wraps)
        return self


def without_broadcast(array: Array) -> Array:
    """With one element along each dimension that it only repeats."""
    shape = [
        size if stride else min(size, 1) for size, stride in zip(array.shape, array.strides, strict=True)
    ]
    return array.as_strided(shape, array.strides)


def elements_along(x: Array, dim: int, index: Array) -> IndexedView:
    """As `torch.gather` picks them."""
    return IndexedView(x, with_size(x.strides, dim, 0), index, x.shape[dim], x.strides[dim])


def slices_along(x: Array, dim: int, index: Array, wraps: bool = False) -> IndexedView:
    """As `torch.index_select` picks them; the dimensions of `index` take the place of `dim`."""
    broadcast = index.as_strided(
        with_size(x.shape, dim, *index.shape), with_size([0] * x.ndim, dim, *index.strides)
    )
    strides = with_size(x.strides, dim, *[0] * index.ndim)
    return IndexedView(x, strides, broadcast, x.shape[dim], x.strides[dim], wraps, index)
