"""`x[i, :, j]` with tensors for indices, to read and to write."""

import math
from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.layouts import elementwise_strides
from ...meta.shapes import broadcast_shapes
from ...plan.builder import empty, on_cpu
from ...plan.number import number
from ...templates.copying import bits, from_host, full
from ...templates.elementwise import elementwise
from ...templates.gathering import gather
from ...templates.indexed_view import IndexedView, resolve, slices_along, unexpanded
from ...templates.scattering import scatter
from .masks import nonzero
from .updates import INDICES, updating

Indices = list[Array | None]


@triton.jit
def _advanced(offset, index, extent, step, active):
    index, is_valid = resolve(index, extent, True)
    tl.device_assert(is_valid | ~active, "index out of range")
    return offset + index * step


@triton.jit
def _chosen(old, is_chosen, new):
    return tl.where(is_chosen, new, old)


def _by_dim(x: Array, indices: Indices) -> dict[int, Array]:
    """A mask becomes an index for each dimension that it covers."""
    by_dim: dict[int, Array] = {}
    dim = 0
    for index in indices:
        if index and index.dtype == torch.bool:
            require(index.shape and index.shape == x.shape[dim : dim + index.ndim])
            found = nonzero(index)
            by_dim |= {dim + k: found.select(1, k) for k in range(index.ndim)}
            dim += index.ndim - 1
        elif index:
            require(index.dtype in INDICES)
            by_dim[dim] = index
        dim += 1
    require(by_dim and dim <= x.ndim)
    shape = broadcast_shapes(*(index.shape for index in by_dim.values()))
    return {dim: index.expand(shape) for dim, index in by_dim.items()}


def _each_alone(x: Array, indices: Indices) -> list[IndexedView]:
    """What each index would pick if the others were all 0."""
    by_dim = _by_dim(x, indices)
    dims, others = list(by_dim), [dim for dim in range(x.ndim) if dim not in by_dim]
    # The indices' dimensions take the place of those that they index if these are neighbours, else the front.
    at = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    is_empty = not by_dim[dims[0]].numel
    require(is_empty or all(x.shape[dim] for dim in dims))
    return [
        replace(slices_along(x.permute([*others[:at], dim, *others[at:]]), at, index, wraps=True), array=x)
        for dim, index in by_dim.items()
    ]


def _together(parts: list[IndexedView]) -> IndexedView:
    """Sums several indices into one, and checks them."""
    first, step = parts[0], math.gcd(*(part.step for part in parts)) or 1
    if len(parts) == 1 or 0 in first.shape:
        return first
    total: Any = 0
    for part in parts:
        index = unexpanded(part.index)
        shape = broadcast_shapes(index.shape, getattr(total, "shape", ()))
        scale = number(part.step // step).to(torch.int64)
        elementwise(_advanced, summed := empty(shape, torch.int64), total, index, part.extent, scale)
        total = summed
    extent = 1 + sum((part.extent - 1) * part.step for part in parts) // step
    return IndexedView(first.array, first.strides, total.expand(first.shape), extent, step)


@op("index.Tensor")
def index(x: Array, indices: Indices) -> Array:
    parts = _each_alone(x, indices)
    places = _together(parts)
    voters = [x.as_strided(places.shape, places.strides), *(part.index for part in parts)]
    if not on_cpu() and len({part.index.strides for part in parts}) > 1:
        # Elsewhere torch first makes indices of different strides contiguous.
        walked = [1 if stride else size for size, stride in zip(places.shape, places.strides, strict=True)]
        voters[1:] = [iota(walked)]
    return gather(empty(places.shape, x.dtype, elementwise_strides(places.shape, voters)), places)


@updating("index_put", keeps_strides=True)
def index_put(x: Array, indices: Indices, values: Array, accumulate: bool) -> None:
    require(values.dtype == x.dtype)
    if not isinstance(on_device := from_host(values), Array):
        values = full((), on_device, x.dtype)
    given = [each for each in indices if each]
    is_one_mask = len(given) == 1 and given[0].dtype == torch.bool
    if is_one_mask and not values.shape and not accumulate:
        mask, dim = given[0], indices.index(given[0])
        require(mask.shape and mask.shape == x.shape[dim : dim + mask.ndim])
        require(len(indices) - 1 + mask.ndim <= x.ndim)
        trailing = (1,) * (x.ndim - dim - mask.ndim)
        spread = mask.as_strided(mask.shape + trailing, (*mask.strides, *trailing))
        elementwise(_chosen, bits(x), bits(x), spread, bits(values))
        return
    parts = _each_alone(x, indices)
    places = _together(parts)
    values = values.expand(places.shape)
    if len(parts) == 1 and not is_one_mask and 0 not in places.shape:
        places.check()
    scatter(places, values, "sum" if accumulate else "set", is_unique=is_one_mask, in_order=accumulate)


@op("_index_put_impl_")
def index_put_impl_(x: Array, indices: Indices, values: Array, accumulate: bool, unsafe: bool) -> Array:
    index_put(x, indices, values, accumulate)
    return x
