"""Orders along any dimension with a function of rows, in little more memory than the results take.

Such a function needs several times its input as scratch, and a copy of rows that are not contiguous. So a
large input is worked through in chunks of rows, which all use the same scratch.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import torch

from ...meta.array import Array
from ...meta.shapes import Shape, cdiv, contiguous_strides, with_size
from ...plan.builder import empty
from ...plan.launch import tiles
from ...templates.copying import copy
from .rows import Allocate, Ordered, as_rows

_MAX_CHUNKS = 32  # Each adds its launches to the plan.


class _Workspace:
    """Hands out the same arrays again after `rewind`, to requests that come in the same order."""

    def __init__(self) -> None:
        self._arrays: list[Array] = []
        self._free: list[Array] = []

    def rewind(self) -> None:
        self._free = list(self._arrays)

    def allocate(self, shape: Sequence[int], dtype: torch.dtype) -> Array:
        count = math.prod(shape)
        if array := next((each for each in self._free if each.dtype == dtype and each.numel >= count), None):
            self._free.remove(array)
        else:
            self._arrays.append(array := empty([count], dtype))
        return array.as_strided(shape, contiguous_strides(shape))


def order_along(
    function: Callable[[Array, Allocate], Ordered], x: Array, dim: int, kept: int, scratch: int,
    strides: Shape | None = None,
) -> Ordered:  # fmt: skip
    """The results have `kept` elements along `dim`, and `strides` or contiguous ones.

    `function` gets a contiguous matrix, and allocates its results and `scratch` bytes for each row.
    """
    if not x.ndim:
        return Ordered(*(each.view() for each in function(as_rows(x, dim), empty)))
    shape, source = with_size(x.shape, dim, kept), x.movedim(dim, -1)
    strides = strides or contiguous_strides(shape)
    rows, result_bytes = math.prod(source.shape[:-1]), kept * (x.dtype.itemsize + 8)
    scratch += 0 if source.is_contiguous else x.shape[dim] * x.dtype.itemsize
    budget = max(rows * result_bytes, tiles("sort_scratch")["bytes"])

    has_contiguous_results = x.as_strided(shape, strides).movedim(dim, -1).is_contiguous
    if has_contiguous_results and (rows == 1 or rows * scratch <= budget):
        return Ordered(*(each.as_strided(shape, strides) for each in function(as_rows(x, dim), empty)))

    results = Ordered(empty(shape, x.dtype, strides), empty(shape, torch.int64, strides))
    rows_each, workspace = (
        max(budget // max(scratch + result_bytes, 1), cdiv(rows, _MAX_CHUNKS)),
        _Workspace(),
    )
    for chunk, *targets in _chunks([source, *(each.movedim(dim, -1) for each in results)], rows_each):
        workspace.rewind()
        found = function(as_rows(chunk, -1, workspace.allocate), workspace.allocate)
        for target, part in zip(targets, found, strict=True):
            copy(target, part.view(*target.shape))
    return results


def _chunks(arrays: list[Array], most_rows: int) -> Iterator[list[Array]]:
    """Cuts arrays alike, along the dimensions before the last. The first chunk is the largest."""
    leading = arrays[0].shape[:-1]
    if (rows := math.prod(leading)) <= most_rows:
        yield arrays
        return
    dim, size = next((dim, size) for dim, size in enumerate(leading) if size > 1)
    step = max(most_rows // (rows // size), 1)
    for start in range(0, size, step):
        yield from _chunks([each.narrow(dim, start, min(step, size - start)) for each in arrays], most_rows)
