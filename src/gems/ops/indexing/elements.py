"""Ops whose index names single elements: gather and scatter along a dimension, take and put."""

import torch

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...meta.shapes import wrap_dim
from ...plan.builder import empty, on_cpu
from ...plan.number import Number
from ...templates import gathering, scattering
from ...templates.copying import copy, reshape
from ...templates.determinism import decline_if_deterministic, decline_if_deterministic_on_gpu
from ...templates.indexed_view import IndexedView, elements_along, slices_along
from .updates import INDICES, at_least_1d, reduce_into, updating


def _view(x: Array, dim: int, index: Array) -> IndexedView:
    x, index = at_least_1d(x), at_least_1d(index)
    dim = wrap_dim(dim, x.ndim)
    require(index.dtype in INDICES and index.ndim == x.ndim)
    require(all(index.shape[k] <= x.shape[k] for k in range(x.ndim) if k != dim))
    return elements_along(x, dim, index)


def _values(source: Array, view: IndexedView) -> Array:
    """The corner of `source` that the index covers."""
    source = at_least_1d(source)
    require(source.dtype == view.array.dtype and source.ndim == len(view.shape))
    require(all(needed <= size for needed, size in zip(view.shape, source.shape, strict=True)))
    return source.as_strided(view.shape, source.strides)


@op("gather")
def gather(x: Array, dim: int, index: Array, *, sparse_grad: bool = False) -> Array:
    out = empty(index.shape, x.dtype)
    gathering.gather(at_least_1d(out), _view(x, dim, index))
    return out


@updating("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", dynamic=["value"])
def scatter(x: Array, dim: int, index: Array, source: Array | Number, *, reduce: str | None = None) -> None:
    updates: dict[str | None, scattering.Update] = {None: "set", "add": "sum", "multiply": "prod"}
    require(reduce in updates and (reduce != "multiply" or on_cpu() or x.dtype in FLOATS))
    if reduce:
        decline_if_deterministic_on_gpu()
    view = _view(x, dim, index).check()
    scattering.scatter(view, _values(source, view) if isinstance(source, Array) else source, updates[reduce])


@updating("scatter_add", "scatter_reduce.two")
def scatter_reduce(
    x: Array, dim: int, index: Array, source: Array, reduction: str = "sum", *, include_self: bool = True
) -> None:
    if reduction == "prod":
        decline_if_deterministic_on_gpu()
    view = _view(x, dim, index).check()
    reduce_into(view, _values(source, view), reduction, include_self)


@op("take")
def take(x: Array, index: Array) -> Array:
    require(index.dtype == torch.int64)
    return gathering.gather(
        empty(index.shape, x.dtype), slices_along(reshape(x, x.numel), 0, index, wraps=True)
    )


@updating("put", keeps_strides=True)
def put(x: Array, index: Array, source: Array, accumulate: bool) -> None:
    require(index.dtype == torch.int64 and (source.dtype, source.numel) == (x.dtype, index.numel))
    if accumulate:
        decline_if_deterministic_on_gpu()
    else:
        decline_if_deterministic()
    flat = reshape(x, x.numel)
    view = slices_along(flat, 0, index, wraps=True).check()
    scattering.scatter(view, reshape(source, *index.shape), "sum" if accumulate else "set")
    if flat.buffer is not x.buffer:
        copy(x, flat.view(*x.shape))
