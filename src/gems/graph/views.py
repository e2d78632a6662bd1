"""aten's views, on arrays. Tracing has checked their arguments. They cost nothing when a plan runs."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch

from ..meta.array import Array
from ..meta.declining import require
from ..meta.shapes import cdiv, with_size, wrap_dim
from ..meta.symbolic import minimum
from ..ops.movement.views import selected, sliced
from ..templates.copying import reshape

aten = torch.ops.aten


def _view(x: Array, shape: Sequence[int]) -> Array:
    """A copy if need be: inside a graph, arrays need not have the strides that were traced."""
    known = math.prod(size for size in shape if size != -1)
    return reshape(x, *(x.numel // known if size == -1 else size for size in shape))


def _view_as_dtype(x: Array, dtype: torch.dtype) -> Array:
    require(
        dtype.itemsize == x.dtype.itemsize and torch.bool not in (dtype, x.dtype), "view of another dtype"
    )
    return x.bitcast(dtype)


def _expand(x: Array, shape: Sequence[int], *, implicit: bool = False) -> Array:
    added = len(shape) - x.ndim
    return x.expand([x.shape[dim - added] if size == -1 else size for dim, size in enumerate(shape)])


def _transpose(x: Array, first: int = 0, second: int = -1) -> Array:
    return x.transpose(first, second) if x.ndim else x


def _squeeze(x: Array, dims: int | Sequence[int] | None = None) -> Array:
    chosen = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    wrapped = {wrap_dim(dim, x.ndim) for dim in chosen}
    kept = [dim for dim, size in enumerate(x.shape) if dim not in wrapped or size != 1]
    return x.as_strided([x.shape[dim] for dim in kept], [x.strides[dim] for dim in kept])


def _split_with_sizes(x: Array, sizes: Sequence[int], dim: int = 0) -> list[Array]:
    return [
        x.narrow(dim, start, size) for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)
    ]


def _split(x: Array, size: int, dim: int = 0) -> list[Array]:
    count = max(cdiv(x.shape[dim], size), 1) if size else 1
    return [x.narrow(dim, k * size, minimum(size, x.shape[dim] - k * size)) for k in range(count)]


def _unbind(x: Array, dim: int = 0) -> list[Array]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def _unfold(x: Array, dim: int, size: int, step: int) -> Array:
    require(x.ndim)
    dim = wrap_dim(dim, x.ndim)
    count, stride = (x.shape[dim] - size) // step + 1, x.strides[dim]
    return x.as_strided(
        (*with_size(x.shape, dim, count), size), (*with_size(x.strides, dim, stride * step), stride)
    )


VIEWS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.alias.default, aten.detach.default), lambda x: x),
    **dict.fromkeys((aten.view.default, aten._unsafe_view.default), _view),
    **dict.fromkeys((aten.t.default, aten.transpose.int), _transpose),
    **dict.fromkeys((aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims), _squeeze),
    **dict.fromkeys((aten.split.Tensor, aten.unsafe_split.Tensor), _split),
    aten.view.dtype: _view_as_dtype,
    aten.expand.default: _expand,
    aten.permute.default: Array.permute,
    aten.unsqueeze.default: Array.unsqueeze,
    aten.select.int: selected,
    aten.slice.Tensor: sliced,
    aten.split_with_sizes.default: _split_with_sizes,
    aten.unbind.int: _unbind,
    aten.unfold.default: _unfold,
}
