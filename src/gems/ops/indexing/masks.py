"""Ops on the elements that a mask selects."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.shapes import broadcast_shapes
from ...plan.builder import empty
from ...templates.copying import bits, contiguous, reshape
from ...templates.elementwise import elementwise, for_each
from ...templates.operands import Pointer
from ...templates.outputs import deliver
from ..reductions.logic import is_nonzero
from .compaction import selected_coordinates, selected_values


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


def _as_mask(x: Array) -> Array:
    if x.dtype == torch.bool:
        return x
    elementwise(is_nonzero, mask := empty(x.shape, torch.bool), x)
    return mask


def _broadcast(x: Array, mask: Array) -> tuple[Array, Array]:
    require(mask.dtype == torch.bool)
    shape = broadcast_shapes(x.shape, mask.shape)
    return x.expand(shape), mask.expand(shape)


@op("nonzero", out=False)
def nonzero(x: Array) -> Array:
    return selected_coordinates(_as_mask(x), only_returned=True)


@op("nonzero.out")
def nonzero_out(x: Array, *, out: Array) -> Array:
    return deliver(selected_coordinates(_as_mask(x)), out)


@op("masked_select", out=False)
def masked_select(x: Array, mask: Array) -> Array:
    return selected_values(*_broadcast(x, mask), only_returned=True)


@op("masked_select.out")
def masked_select_out(x: Array, mask: Array, *, out: Array) -> Array:
    return deliver(selected_values(*_broadcast(x, mask)), out)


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
