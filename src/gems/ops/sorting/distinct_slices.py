"""The distinct slices along a dimension, in lexicographic order.

Each element is replaced by its rank among those at the same place in all slices. Several neighbouring ranks
fit into one integer, which is ranked in turn, until one integer stands for each slice.
"""

import math

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.shapes import cdiv, wrap_dim
from ...plan.builder import empty, on_cpu, read_to_host
from ...templates.copying import copy, empty_like, full
from ...templates.elementwise import elementwise
from ...templates.indexed_view import slices_along
from ...templates.operands import Pointer
from ...templates.scattering import scatter
from .distinct import Distinct, unique
from .rows import as_rows, sort_rows


@triton.jit
def _joined(first_place, column, ranks_ptr, places, count, ranks_in_key, rank_bits, active):
    key = tl.zeros(active.shape, tl.int64)
    for k in range(ranks_in_key):
        place = first_place + k
        key = (key << rank_bits) | tl.load(ranks_ptr + (place * count + column), active & (place < places), 0)
    return key


def _keys_of_columns(keys: Array) -> Array:
    """A vector whose elements compare as the columns of this contiguous matrix do."""
    count = keys.shape[1]
    rank_bits = count.bit_length()
    while (places := keys.shape[0]) > 1:
        ranks = call("searchsorted.Tensor", sort_rows(keys).values, keys, out_int32=True)
        ranks_in_key = min(63 // rank_bits, places)
        keys = empty([cdiv(places, ranks_in_key), count], torch.int64)
        first_places = iota(keys.shape, [ranks_in_key, 0])
        elementwise(
            _joined, keys, first_places, iota([count]), Pointer(ranks), places, count, ranks_in_key, rank_bits
        )
    return keys.view(count)


@op("unique_dim")
def unique_dim(x: Array, dim: int, is_sorted: bool, with_inverse: bool, with_counts: bool) -> Distinct:
    require(x.ndim)
    dim = wrap_dim(dim, x.ndim)
    if not x.numel:
        require(x.shape[dim] == 0 and x.shape.count(0) == 1)
        return empty(x.shape, x.dtype), empty([0], torch.int64), empty([0], torch.int64)
    if x.dtype.is_floating_point:  # NaN is neither before nor after a number, so the order is up to torch.
        require(not math.isnan(read_to_host(call("max", x))), "NaN")

    columns = as_rows(x.bitcast(torch.uint8) if x.dtype == torch.bool else x, dim)
    _, inverse, counts = unique(_keys_of_columns(columns), True, True, True)
    firsts = full(counts.shape, x.shape[dim], torch.int64)
    scatter(slices_along(firsts, 0, inverse), copy(empty_like(inverse), iota(inverse.shape)), "amin")
    if on_cpu():  # There torch stacks the slices, and returns all that it has, asked for or not.
        return call("index_select", x.movedim(dim, 0), 0, firsts).movedim(0, dim), inverse, counts
    return (
        call("index_select", x, dim, firsts),
        inverse if with_inverse else empty([0], torch.int64),
        counts if with_counts else empty([0], torch.int64),
    )
