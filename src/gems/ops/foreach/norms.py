"""A norm, or the greatest element, of each tensor."""

import math

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...language import libdevice
from ...language.blocks import store, widen
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...plan.builder import empty
from ...plan.launch import launch
from .batches import Batch, batched, compiled_in, locate, pick


@triton.jit
def _sum_squares_of_tiles(totals_ptr, inputs, starts, sizes, BLOCK: tl.constexpr):
    index, start = locate(starts, BLOCK)
    column = start + tl.arange(0, BLOCK)
    x = widen(tl.load(pick(inputs, index) + column, column < pick(sizes, index), other=0))
    tl.store(totals_ptr + tl.program_id(0), tl.sum(x * x))


@triton.jit
def _root_of_totals(totals_ptr, outputs, starts, sizes, BLOCK: tl.constexpr):
    index = tl.program_id(0)
    own_ptr, count = totals_ptr + pick(starts, index) // BLOCK, tl.cdiv(pick(sizes, index), BLOCK)
    total = tl.zeros((BLOCK,), totals_ptr.dtype.element_ty)
    for first in range(0, count, BLOCK):
        tile = first + tl.arange(0, BLOCK)
        total += tl.load(own_ptr + tile, tile < count, other=0)
    store(pick(outputs, index), libdevice.sqrt(tl.sum(total)), None)


def _euclidean_norms(batch: Batch[int], xs: list[Array]) -> dict[int, Array]:
    dtype = xs[batch.items[0]].dtype
    outs, totals = {k: empty((), dtype) for k in batch.items}, empty([batch.programs], opmath(dtype))
    inputs, outputs = batch.each(lambda k: xs[k]), batch.each(outs.get)
    launch(_sum_squares_of_tiles, batch.programs, totals, inputs, *batch.extents, **batch.config)
    launch(_root_of_totals, len(outs), totals, outputs, *batch.extents, **batch.config)
    return outs


@op("_foreach_norm.Scalar", dtypes=FLOATS)
def norm(xs: list[Array], order: float, dtype: torch.dtype | None) -> list[Array]:
    require(xs and type(order) is not bool)
    require(all(x.dtype in FLOATS and (x.numel or 0 < order < math.inf) for x in xs))

    def kind(x: Array) -> str | None:
        return repr(compiled_in(x)) if order == 2 and dtype in (None, x.dtype) and x.is_dense else None

    batches, alone = batched((k, x.numel, kind(x)) for k, x in enumerate(xs))
    outs = {k: call("linalg_vector_norm", xs[k], order, dtype=dtype) for k in alone}
    for batch in batches:
        outs |= _euclidean_norms(batch, xs)
    return [outs[k] for k in range(len(xs))]


@op("_foreach_max")
def greatest(xs: list[Array]) -> list[Array]:
    require(xs)
    return [call("max", x) for x in xs]
