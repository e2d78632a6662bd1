"""`where` for a CPU, which can branch cheaply and is short of memory bandwidth.

Values are blended as integers, so half types need no conversion and dtypes of one size share a kernel.
Where a whole block of the condition agrees, as in most masks, the other operand is not read at all.
"""

import torch
import triton
import triton.language as tl

from ....dispatch.registry import op
from ....meta.array import Array, iota
from ....ops.pointwise import selection
from ....templates.copying import bits
from ....templates.elementwise import elementwise, for_each
from ....templates.operands import Pointer

_LEAST_TO_SKIP = 1 << 16  # Elements; smaller operands come from the cache, and looking first gains nothing.


@triton.jit
def _blend_or_copy(out_offsets, out_ptr, condition, x_offsets, x_ptr, y_offsets, y_ptr, active):
    out, x, y = out_ptr + out_offsets, x_ptr + x_offsets, y_ptr + y_offsets
    outcomes = tl.reduce_or(tl.where(active, (condition != 0).to(tl.uint8) + 1, 0), None)  # A bit for each.
    if outcomes == 2:
        tl.store(out, tl.load(x, active), active)
    elif outcomes == 1:
        tl.store(out, tl.load(y, active), active)
    else:
        tl.store(out, tl.where(condition != 0, tl.load(x, active), tl.load(y, active)), active)


@op("where.self", vendor="arm", out=False)
def where(condition: Array, x: Array, y: Array) -> Array:
    expression = selection.where(condition, x, y)
    if x.dtype != y.dtype:
        return expression.new()
    out = expression.empty()
    x, y = bits(x).expand(out.shape), bits(y).expand(out.shape)
    if out.numel >= _LEAST_TO_SKIP and all(
        _follows(each, out) for each in (condition.expand(out.shape), x, y)
    ):
        mask = condition.bitcast(torch.uint8)
        for_each(_blend_or_copy, out.shape, *_unread(bits(out)), mask, *_unread(x), *_unread(y))
    else:
        elementwise(selection.choose, bits(out), condition, x, y)
    return out


def _follows(array: Array, out: Array) -> bool:
    """Whether it is contiguous or constant along the rows of `out`."""
    return all(array.strides[dim] in (0, 1) for dim in range(out.ndim) if out.strides[dim] == 1)


def _unread(array: Array) -> tuple[Array, Pointer]:
    return iota(array.shape, array.strides), Pointer(array)
