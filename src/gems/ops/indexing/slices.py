"""Ops whose index is a list of slices along one dimension."""

import torch

from ...dispatch.facts import states_facts
from ...dispatch.registry import op
from ...language.combiners import times
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC
from ...meta.shapes import wrap_dim
from ...plan.builder import empty
from ...plan.number import Number, Scalar, item
from ...templates.copying import empty_like, from_host
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise
from ...templates.gathering import gather
from ...templates.indexed_view import IndexedView, slices_along
from ...templates.operands import As
from ...templates.scattering import scatter
from .updates import INDICES, at_least_1d, reduce_into, updating


def _view(x: Array, dim: int, index: Array, wraps: bool = False) -> IndexedView:
    require(index.ndim <= 1 and index.dtype in INDICES)
    return slices_along(at_least_1d(x), wrap_dim(dim, x.ndim), at_least_1d(index), wraps)


def _values(source: Array, view: IndexedView) -> Array:
    require(source.dtype == view.array.dtype and at_least_1d(source).shape == view.shape)
    return source


states_facts("index_select")(lambda x, dim, index, **_: {"rows": index.numel})


@op("index_select")
def index_select(x: Array, dim: int, index: Array) -> Array:
    view = _view(x, dim, index)
    require(x.shape or index.numel == 1)
    out = empty(view.shape if x.shape else (), x.dtype)
    gather(at_least_1d(out), view)
    return out


@updating("index_copy")
def index_copy(x: Array, dim: int, index: Array, source: Array) -> None:
    require(index.dtype == torch.int64)
    view = _view(x, dim, index).check()
    scatter(view, _values(source, view))


@updating("index_fill.int_Scalar", "index_fill.int_Tensor", keeps_strides=True, dynamic=["value"])
def index_fill(x: Array, dim: int, index: Array, value: Array | Number) -> None:
    require(index.dtype == torch.int64)
    if isinstance(value, Array):
        require(not value.shape)
        # torch takes it as a number, and refuses one that does not fit.
        value = from_host(value) if value.dtype == x.dtype else item(value)
    scatter(_view(x, dim, index, wraps=True).check(), value)


@updating("index_add", dynamic=["alpha"])
def index_add(x: Array, dim: int, index: Array, source: Array, *, alpha: Number | Scalar) -> None:
    require(source.ndim == x.ndim)
    view = _view(x, dim, index).check()
    values = _values(source, view)
    if isinstance(alpha, Number):
        require(x.dtype in FLOATS or alpha.kind is not float)
        require(x.dtype == torch.bool or alpha.kind is not bool)
        elementwise(times, values := empty_like(source), source, As(alpha, x.dtype))
    scatter(view, values, "sum")


@updating("index_reduce", dtypes=NUMERIC)
def index_reduce(
    x: Array, dim: int, index: Array, source: Array, reduction: str, *, include_self: bool
) -> None:
    decline_if_deterministic_on_gpu()
    require(source.ndim == x.ndim and reduction != "sum")
    view = _view(x, dim, index).check()
    reduce_into(view, _values(source, view), reduction, include_self)
