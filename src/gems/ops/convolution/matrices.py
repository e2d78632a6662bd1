"""Arrays seen as matrices, with several dimensions to an axis, and the kernels' access to their tiles."""

import math
from dataclasses import dataclass

import triton
import triton.language as tl

from ...language.blocks import offset_of, store, unravel
from ...meta.array import Array, Strides
from ...meta.shapes import Shape, coalesce

Axis = tuple[Shape, Strides]

_SHORTEST_RUN = 16


def axis_of(shape: Shape, strides: Shape) -> Axis:
    """Nothing reads the first size, so it is left out of what a kernel is compiled for."""
    sizes, (steps,) = coalesce(shape, [strides])
    return (0, *sizes[1:]), Strides(steps or (0,))


@dataclass(frozen=True)
class Matrices:
    """The array's first dimension counts the matrices, the next `row_dims` rows, and the others columns."""

    array: Array
    row_dims: int

    @property
    def shape(self) -> Shape:
        sizes, split = self.array.shape, 1 + self.row_dims
        return sizes[0], math.prod(sizes[1:split]), math.prod(sizes[split:])

    @property
    def rows(self) -> Axis:
        return axis_of(self.array.shape[1 : 1 + self.row_dims], self.array.strides[1 : 1 + self.row_dims])

    @property
    def columns(self) -> Axis:
        return self.transpose().rows

    @property
    def is_turned(self) -> bool:
        """Whether neighbours in memory lie down a column rather than along a row."""
        (sizes, strides), (_, column_strides) = self.rows, self.columns
        if column_strides[-1] == 1 or strides[-1] == 0:
            return False
        is_long = len(sizes) == 1 or sizes[-1] >= _SHORTEST_RUN
        return abs(strides[-1]) * (1 if is_long else _SHORTEST_RUN) < abs(column_strides[-1])

    @property
    def arguments(self) -> tuple[Array, int, Axis, Axis, bool]:
        # A lone matrix gets the stride 0, which is compiled in.
        return (
            self.array,
            self.array.strides[0] * (self.shape[0] > 1),
            self.rows,
            self.columns,
            self.is_turned,
        )

    def transpose(self) -> "Matrices":
        split, rank = 1 + self.row_dims, self.array.ndim
        return Matrices(self.array.permute([0, *range(split, rank), *range(1, split)]), rank - split)


@triton.jit
def offsets(indices, end, axis, IS_ALONG_LANES: tl.constexpr):
    """Across the lanes indices are clamped: a CPU then keeps the offsets, and divides only once."""
    if len(axis[0]) > 1 and not IS_ALONG_LANES:
        indices = tl.minimum(indices, end)
    return offset_of(unravel(indices, axis[0]), axis[1])


@triton.jit
def load_tile(ptr, rows, in_rows, columns, in_columns, TURNED: tl.constexpr):
    """`rows` and `columns` are offsets."""
    if TURNED:
        tile = tl.load(ptr + columns[:, None] + rows[None, :], in_columns[:, None] & in_rows[None, :], 0).T
    else:
        tile = tl.load(ptr + rows[:, None] + columns[None, :], in_rows[:, None] & in_columns[None, :], 0)
    return tile


@triton.jit
def store_tile(ptr, tile, rows, in_rows, columns, in_columns, TURNED: tl.constexpr):
    if TURNED:
        store(ptr + columns[:, None] + rows[None, :], tile.T, in_columns[:, None] & in_rows[None, :])
    else:
        store(ptr + rows[:, None] + columns[None, :], tile, in_rows[:, None] & in_columns[None, :])
