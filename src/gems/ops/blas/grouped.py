"""Products in groups of unequal size, as mixtures of experts use them."""

from itertools import pairwise

import torch

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...meta.shapes import cdiv, contiguous_strides
from ...plan.builder import empty, read_to_host
from .matmul import matmul


@op("_grouped_mm", dtypes=FLOATS)
def grouped_mm(
    a: Array, b: Array, ends: Array | None, bias: Array | None, out_dtype: torch.dtype | None
) -> Array:
    """An operand of two dimensions is cut into groups at `ends`, which are read on the host."""
    require(bias is None and out_dtype in (None, a.dtype) and a.dtype == b.dtype != torch.float64)
    require(
        {a.ndim, b.ndim} <= {2, 3}
        and a.shape[-1] == b.shape[-2]
        and (ends is None) == (a.ndim == b.ndim == 3)
    )
    require(all(_is_aligned(each) for each in (a, b)))
    if ends is None:
        require(a.shape[0] == b.shape[0])
        return matmul(_padded((*a.shape[:2], b.shape[2]), a.dtype), a, b)

    require(ends.ndim == 1 and ends.dtype == torch.int32)
    require(all(each.shape[0] == ends.shape[0] for each in (a, b) if each.ndim == 3))
    bounds = [0, *read_to_host(ends)]
    cut_size = b.shape[1] if a.ndim == 3 else a.shape[0] if b.ndim == 3 else a.shape[1]
    require(bounds == sorted(bounds) and bounds[-1] <= cut_size, "groups out of order")
    out = _padded((*(ends.shape if a.ndim == b.ndim else ()), a.shape[-2], b.shape[-1]), a.dtype)
    for group, (start, end) in enumerate(pairwise(bounds)):
        if a.ndim == 3:
            matmul(out.narrow(1, start, end - start), a.select(0, group), b.narrow(1, start, end - start))
        elif b.ndim == 3:
            matmul(out.narrow(0, start, end - start), a.narrow(0, start, end - start), b.select(0, group))
        else:
            matmul(out.select(0, group), a.narrow(1, start, end - start), b.narrow(0, start, end - start))
    return out


def _is_aligned(matrix: Array) -> bool:
    """torch wants the rows, or the columns, contiguous and 16 bytes apart."""
    unit, other = sorted(matrix.strides[-2:])
    return unit == 1 and other * matrix.dtype.itemsize % 16 == 0


def _padded(shape: tuple[int, ...], dtype: torch.dtype) -> Array:
    """torch starts each row of the result at a multiple of 16 bytes."""
    step = 16 // dtype.itemsize
    return empty(shape, dtype, contiguous_strides((*shape[:-1], cdiv(shape[-1], step) * step)))
