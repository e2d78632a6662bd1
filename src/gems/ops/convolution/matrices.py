"""Arrays seen as matrices, with several dimensions to an axis, and the kernels' access to their tiles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from ...language.blocks import offset_of, store, unravel
from ...meta.array import Array, Strides
from ...meta.shapes import Shape, coalesce
from ...templates.epilogue import Epilogue, with_epilogue

_SHORTEST_RUN = 16


class MatrixAxis(NamedTuple):
    """The dimensions that make up the rows, or the columns."""

    sizes: Shape
    strides: Strides
    has_short_runs: bool  # Most vectors along it would straddle the end of its last dimension.


def axis_of(shape: Shape, strides: Shape) -> MatrixAxis:
    """Nothing reads the first size, so it is left out of what a kernel is compiled for."""
    sizes, (steps,) = coalesce(shape, [strides])
    if steps and steps[-1] == 2:  # Compiled in, it takes a shuffle in place of a gather.
        steps = (*steps[:-1], tl.constexpr(2))
    has_short_runs = len(sizes) > 1 and sizes[-1] < 3 * _SHORTEST_RUN and sizes[-1] % _SHORTEST_RUN != 0
    return MatrixAxis((0, *sizes[1:]), Strides(steps or (0,)), bool(has_short_runs))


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
    def rows(self) -> MatrixAxis:
        return axis_of(self.array.shape[1 : 1 + self.row_dims], self.array.strides[1 : 1 + self.row_dims])

    @property
    def columns(self) -> MatrixAxis:
        return self.transpose().rows

    @property
    def is_column_major(self) -> bool:
        """Whether neighbours in memory lie down a column rather than along a row."""
        (sizes, strides, _), column_strides = self.rows, self.columns.strides
        if column_strides[-1] == 1 or strides[-1] == 0:
            return False
        is_long = len(sizes) == 1 or sizes[-1] >= _SHORTEST_RUN
        return abs(int(strides[-1])) * (1 if is_long else _SHORTEST_RUN) < abs(int(column_strides[-1]))

    @property
    def arguments(self) -> tuple[Array, int, MatrixAxis, MatrixAxis, bool]:
        # A lone matrix gets the stride 0, which is compiled in.
        return (
            self.array,
            self.array.strides[0] * (self.shape[0] > 1),
            self.rows,
            self.columns,
            self.is_column_major,
        )

    def transpose(self) -> "Matrices":
        split, rank = 1 + self.row_dims, self.array.ndim
        return Matrices(self.array.permute([0, *range(split, rank), *range(1, split)]), rank - split)


def offer_epilogue(
    out: Matrices, inputs: Sequence[Array | None], plan: Callable[[Epilogue | None], None]
) -> None:
    """`with_epilogue`, if `out` is one contiguous matrix: so, for images whose channels are innermost."""
    count, rows, columns = out.shape
    if count == 1 and out.array.is_contiguous:
        with_epilogue(out.array.view(rows, columns), inputs, plan)
    else:
        plan(None)


@triton.jit
def offsets(indices, end, sizes, strides, HAS_SHORT_RUNS: tl.constexpr, IS_INNERMOST: tl.constexpr):
    """Of rows or columns, given the fields of their `MatrixAxis`.

    Along a tile's outer axis, and where runs are short, the indices are clamped. The CPU back end then keeps
    the offsets in a buffer, and does not repeat the divisions for each vector.
    """
    if len(sizes) > 1 and (HAS_SHORT_RUNS or not IS_INNERMOST):
        indices = tl.minimum(indices, end)
    return offset_of(unravel(indices, sizes), strides)


@triton.jit
def load_tile(ptr, rows, in_rows, columns, in_columns, COLUMN_MAJOR: tl.constexpr):
    """`rows` and `columns` are offsets."""
    if COLUMN_MAJOR:
        tile = tl.load(ptr + columns[:, None] + rows[None, :], in_columns[:, None] & in_rows[None, :], 0).T
    else:
        tile = tl.load(ptr + rows[:, None] + columns[None, :], in_rows[:, None] & in_columns[None, :], 0)
    return tile


@triton.jit
def store_tile(ptr, tile, rows, in_rows, columns, in_columns, COLUMN_MAJOR: tl.constexpr):
    if COLUMN_MAJOR:
        store(ptr + columns[:, None] + rows[None, :], tile.T, in_columns[:, None] & in_rows[None, :])
    else:
        store(ptr + rows[:, None] + columns[None, :], tile, in_rows[:, None] & in_columns[None, :])
