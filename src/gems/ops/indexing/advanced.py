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
from ...templates.indexed_view import IndexedView, slices_along, without_broadcast, wrap_index
from ...templates.outputs import deliver
from ...templates.scattering import scatter
from .compaction import selected_coordinates, selected_values
from .updates import INDICES, updating

Indices = list[Array | None]


@triton.jit
def _add_offset(offset, index, extent, step, active):
    index, is_valid = wrap_index(index, extent, True)
    tl.device_assert(is_valid | ~active, "index out of range")
    return offset + index * step


@triton.jit
def _replace_where(old, is_chosen, new):
    return tl.where(is_chosen, new, old)


def _by_dim(x: Array, indices: Indices) -> dict[int, Array]:
    """A mask becomes an index for each dimension that it covers."""
    by_dim: dict[int, Array] = {}
    dim = 0
    for index in indices:
        if index and index.dtype == torch.bool:
            require(index.shape and index.shape == x.shape[dim : dim + index.ndim])
            found = selected_coordinates(index)
            by_dim |= {dim + k: found.select(1, k) for k in range(index.ndim)}
            dim += index.ndim - 1
        elif index:
            require(index.dtype in INDICES)
            by_dim[dim] = index
        dim += 1
    require(by_dim and dim <= x.ndim)
    shape = broadcast_shapes(*(index.shape for index in by_dim.values()))
    return {dim: index.expand(shape) for dim, index in by_dim.items()}


def _view_per_index(x: Array, indices: Indices) -> list[IndexedView]:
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


def _combined_view(views: list[IndexedView]) -> IndexedView:
    """Checks several indices, and sums them into one index of offsets."""
    first, strides = views[0], [each.index_stride for each in views]
    if len(views) == 1 or 0 in first.shape:
        return first
    step = 1 if 1 in strides else math.gcd(*strides) or 1  # `gcd` would specialise symbolic strides.
    total: Any = 0
    for each in views:
        index = without_broadcast(each.index)
        shape = broadcast_shapes(index.shape, getattr(total, "shape", ()))
        scale = number(each.index_stride // step).to(torch.int64)
        elementwise(_add_offset, summed := empty(shape, torch.int64), total, index, each.extent, scale)
        total = summed
    extent = 1 + sum((each.extent - 1) * each.index_stride for each in views) // step
    return IndexedView(first.array, first.strides, total.expand(first.shape), extent, step)


@op("index.Tensor", out=False)
def index(x: Array, indices: Indices) -> Array:
    mask = indices[0] if len(indices) == 1 else None
    if mask and mask.dtype == torch.bool and mask.shape and mask.shape == x.shape:
        return selected_values(x, mask, only_returned=True)
    return _gathered(x, indices)


@op("index.Tensor_out")
def index_out(x: Array, indices: Indices, *, out: Array) -> Array:
    return deliver(_gathered(x, indices), out)


def _gathered(x: Array, indices: Indices) -> Array:
    views = _view_per_index(x, indices)
    view = _combined_view(views)
    # The result is laid out as TensorIterator would for these operands.
    layout_models = [x.as_strided(view.shape, view.strides), *(each.index for each in views)]
    if not on_cpu() and len({each.index.strides for each in views}) > 1:
        # On a GPU torch first makes indices of different strides contiguous.
        index_shape = [1 if stride else size for size, stride in zip(view.shape, view.strides, strict=True)]
        layout_models[1:] = [iota(index_shape)]
    return gather(empty(view.shape, x.dtype, elementwise_strides(view.shape, layout_models)), view)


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
        broadcast = mask.as_strided(mask.shape + trailing, (*mask.strides, *trailing))
        elementwise(_replace_where, bits(x), bits(x), broadcast, bits(values))
        return
    views = _view_per_index(x, indices)
    view = _combined_view(views)
    values = values.expand(view.shape)
    if len(views) == 1 and not is_one_mask and 0 not in view.shape:
        view.check()
    scatter(view, values, "sum" if accumulate else "set", is_unique=is_one_mask, in_order=accumulate)


@op("_index_put_impl_")
def index_put_impl_(x: Array, indices: Indices, values: Array, accumulate: bool, unsafe: bool) -> Array:
    index_put(x, indices, values, accumulate)
    return x
