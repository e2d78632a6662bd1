"""Counts in bins of equal width.

Each program counts its share of the elements, and their histograms are summed. With more bins than a
program holds, each element adds 1 to its bin in memory.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import INTEGERS, WIDE_FLOATS, limits
from ...meta.shapes import cdiv, fit
from ...meta.symbolic import minimum
from ...plan.builder import empty, may_decline_late, on_cpu
from ...plan.launch import launch, workers
from ...templates.checking import require_of_all
from ...templates.copying import cast, contiguous, full
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise
from ...templates.indexed_view import slices_along
from ...templates.operands import As
from ...templates.scattering import scatter
from ...templates.tile_config import TileConfig
from ..pointwise.formulas import INF


@dataclass(frozen=True, kw_only=True)
class _HistogramTiles(TileConfig):
    BLOCK: int
    MIN_BINS: int
    MAX_BINS: int
    programs_per_worker: int


@triton.jit
def _widened(low, high):
    """The range around a single value."""
    return tl.where(low == high, low - 1, low), tl.where(low == high, high + 1, high)


@triton.jit
def _is_usable_range(low, high):
    """Else torch raises, or widens a single value that is too large to add 1 to in a way of its own."""
    first, last = _widened(low, high)
    return (last - first < INF) & ((low < high) | ((first < low) & (high < last)))


@triton.jit
def _bin_of(x, low, high, bins):
    """-1 outside the range. The last bin includes `high`."""
    low, high = _widened(low, high)
    is_inside = (x >= low) & (x <= high)
    scaled = tl.where(is_inside, x - low, 0) * bins
    position = libdevice.div_rn(scaled, high - low) if x.dtype.is_floating() else scaled // (high - low)
    last = bins - 1
    return tl.where(is_inside, tl.minimum(tl.minimum(position, bins).to(last.dtype), last), -1)


@triton.jit
def _count_bins(
    counts_ptr, x_ptr, low_ptr, high_ptr, size, share, bins,
    BINS: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    program, low, high = tl.program_id(0).to(INDEX), tl.load(low_ptr), tl.load(high_ptr)
    counts = tl.zeros((BINS,), tl.int32)
    first = program * share
    for start in range(first, first + tl.minimum(share, size - first), BLOCK):
        position = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + position, position < size).to(low.dtype)
        index = _bin_of(x, low, high, bins).to(tl.int32)
        counts += tl.histogram(index, BINS, (position < size) & (index >= 0))
    tl.store(counts_ptr + program * bins + tl.arange(0, BINS), counts, tl.arange(0, BINS) < bins)


def _range_of(x: Array, low: Any, high: Any) -> list[Array]:
    """Its two ends, in the dtype that bins are computed in. Equal ones stand for those of `x`."""
    dtype = x.dtype if x.dtype in WIDE_FLOATS else torch.int64
    least, greatest = limits(x.dtype)
    require(least <= low <= high <= greatest)
    if x.dtype in INTEGERS:
        low, high = int(low), int(high)
    if low == high:
        ends = [cast(each, dtype) for each in call("aminmax", x)]
        may_decline_late()
        require_of_all(_is_usable_range, *ends)
        return ends
    first, last = (np.float32(each) if dtype == torch.float32 else each for each in (low, high))
    require(0 < float(last) - float(first) <= limits(dtype)[1], "a range that the dtype cannot hold")
    return [full((), each, dtype) for each in (low, high)]


@op("histc", dtypes=WIDE_FLOATS | INTEGERS)
def histc(x: Array, bins: int, low: float, high: float) -> Array:
    require(bins > 0 and (x.dtype in WIDE_FLOATS or not on_cpu()))
    decline_if_deterministic_on_gpu()
    if not x.numel:
        require(low == high == 0 or -math.inf < low < high < math.inf, "empty tensor")
        return full([bins], 0, x.dtype)
    x = contiguous(x.permute(x.memory_order)).view(x.numel)
    ends, config = _range_of(x, low, high), _HistogramTiles.look_up("histogram")
    if bins > config.MAX_BINS:
        counts, index = full([bins], 0, torch.int64), empty(x.shape, torch.int64)
        elementwise(_bin_of, index, As(x, ends[0].dtype), *ends, bins)
        scatter(slices_along(counts, 0, index), 1, "sum")
        return cast(counts, x.dtype)

    blocks = cdiv(x.numel, config.BLOCK)
    share = minimum(cdiv(blocks, config.programs_per_worker * workers()) * config.BLOCK, 2**30)
    counts = empty([cdiv(x.numel, share), bins], torch.int32)
    launch(
        _count_bins, counts.shape[0], counts, x, *ends, x.numel, share, bins,
        fit(bins, config.MIN_BINS, config.MAX_BINS), config.BLOCK, **config.launch_options,
    )  # fmt: skip
    return cast(call("sum.dim_IntList", counts, [0]), x.dtype)
