"""From values to how often each occurs, and back."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.dtypes import INTEGERS
from ...plan.builder import empty, read_to_host
from ...templates.copying import cast, contiguous, full
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise, for_each
from ...templates.indexed_view import slices_along
from ...templates.operands import Pointer
from ...templates.scattering import scatter
from .updates import INDICES


@triton.jit
def _count_ends_before(position, ends_ptr, count, steps, active):
    """How many of the ascending ends are at most `position`, by bisection."""
    passed = tl.zeros_like(position)
    for step in range(steps):
        further = passed + (1 << (steps - 1 - step))
        exists = active & (further <= count)
        passed = tl.where(exists & (tl.load(ends_ptr + (further - 1), exists) <= position), further, passed)
    return passed


@triton.jit
def _assert_repeats(repeats, total, size, active):
    tl.device_assert((repeats >= 0) | ~active, "repeats can not be negative")
    tl.device_assert((total == size) | ~active, "output_size is not the sum of the repeats")


def segment_of_each(size: int, ends: Array, dtype: torch.dtype) -> Array:
    """For each position below `size`, the number of its segment. `ends` ascends."""
    out = empty([size], dtype)
    elementwise(
        _count_ends_before, out, iota([size]), Pointer(contiguous(ends)), ends.numel, ends.numel.bit_length()
    )
    return out


@op("repeat_interleave.Tensor", dtypes=INDICES)
def repeat_interleave(repeats: Array, *, output_size: int | None) -> Array:
    require(repeats.ndim == 1)
    if not repeats.numel:
        return empty([0], repeats.dtype)
    ends = call("cumsum", repeats, 0)
    total = ends.select(0, repeats.numel - 1)
    size = read_to_host(total) if output_size is None else output_size
    require(size >= 0)
    for_each(_assert_repeats, repeats.shape, repeats, total, size)
    return segment_of_each(size, ends, repeats.dtype)


@op("bincount", dtypes=INTEGERS)
def bincount(x: Array, weights: Array | None, minlength: int) -> Array:
    require(x.ndim == 1 and minlength >= 0 and (not weights or weights.shape == x.shape))
    if not x.numel:
        return full([minlength], 0, torch.int64)
    if weights:
        decline_if_deterministic_on_gpu()
    least, greatest = (read_to_host(each) for each in call("aminmax", x))
    require(least >= 0 and greatest < 2**48)
    dtype = torch.int64 if not weights else torch.float32 if weights.dtype == torch.float32 else torch.float64
    out = full([max(greatest + 1, minlength)], 0, dtype)
    scatter(slices_along(out, 0, x), cast(weights, dtype) if weights else 1, "sum")
    return out
