"""Ops on the elements that a mask selects. The mask's prefix sum gives each its rank among them."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.shapes import broadcast_shapes, contiguous_strides
from ...plan.builder import empty, read_to_host
from ...templates.copying import bits, contiguous, reshape
from ...templates.elementwise import elementwise, for_each
from ...templates.operands import Pointer
from ..reductions.logic import is_nonzero


@triton.jit
def _compact(value, is_selected, rank, out_ptr, active):
    tl.store(out_ptr + (rank - 1), value, active & is_selected)


@triton.jit
def _coordinate_of(position, stride, size):
    return position // stride % size


@triton.jit
def _assert_enough(needed, available, active):
    tl.device_assert((needed <= available) | ~active, "the source has fewer elements than the mask selects")


@triton.jit
def _take_by_rank(old, is_selected, rank, source_ptr, length, active):
    is_taken = active & is_selected & (rank <= length)
    return tl.where(is_taken, tl.load(source_ptr + (rank - 1), is_taken), old)


def _counting_dtype(x: Array) -> torch.dtype:
    return torch.int32 if x.numel < 2**31 else torch.int64


def _ranks(mask: Array) -> tuple[Array, Array]:
    """For each element, how many are selected up to and with it; and how many are in all."""
    ranks = call("cumsum", reshape(mask, mask.numel), 0, dtype=_counting_dtype(mask))
    return ranks.view(*mask.shape), ranks.select(0, mask.numel - 1)


def _selected(values: Array, mask: Array, dtype: torch.dtype) -> Array:
    if not mask.numel:
        return empty([0], dtype)
    ranks, count = _ranks(mask)
    out = empty([read_to_host(count)], dtype)
    if out.numel:
        for_each(_compact, mask.shape, values, mask, ranks, Pointer(bits(out)))
    return out


@op("nonzero")
def nonzero(x: Array) -> Array:
    mask = x
    if x.dtype != torch.bool:
        elementwise(is_nonzero, mask := empty(x.shape, torch.bool), x)
    positions = _selected(iota(x.shape), mask, torch.int64 if x.ndim == 1 else _counting_dtype(x))
    count = positions.numel
    if x.ndim == 1:
        return positions.as_strided([count, 1], [1, count])
    out = empty([count, x.ndim], torch.int64, [1, count])
    for dim, stride in enumerate(contiguous_strides(x.shape)):
        elementwise(_coordinate_of, out.select(1, dim), positions, stride, x.shape[dim])
    return out


@op("masked_select")
def masked_select(x: Array, mask: Array) -> Array:
    require(mask.dtype == torch.bool)
    return _selected(bits(x), mask.expand(broadcast_shapes(x.shape, mask.shape)), x.dtype)


def _masked_scatter(out: Array, x: Array, mask: Array, source: Array) -> Array:
    require(mask.dtype == torch.bool and source.dtype == x.dtype)
    mask = mask.expand(out.shape)
    if out.numel:
        ranks, count = _ranks(mask)
        for_each(_assert_enough, (), count, source.numel)
        elementwise(
            _take_by_rank, bits(out), bits(x), mask, ranks, Pointer(bits(contiguous(source))), source.numel
        )
    return out


@op("masked_scatter")
def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    return _masked_scatter(empty(broadcast_shapes(x.shape, mask.shape), x.dtype), x, mask, source)


@op("masked_scatter_")
def masked_scatter_(x: Array, mask: Array, source: Array) -> Array:
    return _masked_scatter(x, x, mask, source)
