"""Ops that copy out of one of torch's views, or into one."""

from collections.abc import Callable
from typing import Any

import torch

from ...dispatch.registry import find_overload, op
from ...meta.array import Array
from ...meta.declining import decline, require
from ...meta.shapes import cdiv, wrap_dim
from ...meta.symbolic import maximum
from ...plan.builder import empty, guard_storage_size
from ...templates.copying import clone, copy, full

_COPIED = """alias detach diagonal expand narrow permute select.int slice.Tensor squeeze squeeze.dim
    squeeze.dims t transpose.int unfold unsqueeze split.Tensor split_with_sizes unbind.int""".split()


def selected(x: Array, dim: int, index: int) -> Array:
    require(x.ndim)
    size = x.shape[wrap_dim(dim, x.ndim)]
    require(-size <= index < size)
    return x.select(dim, index + size if index < 0 else index)


def sliced(x: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Array:
    require(x.ndim and 0 < step < 2**31)
    size = x.shape[wrap_dim(dim, x.ndim)]

    def bounded(index: int) -> int:
        return maximum(index + size, 0) if index < 0 else size if index >= size else index

    first, last = bounded(0 if start is None else start), size if end is None else bounded(end)
    return x.narrow(dim, first, cdiv(maximum(last - first, 0), step), step)


# Models take these at changing sizes, which must therefore stay symbolic.
_OWN_VIEWS: dict[str, Callable[..., Array]] = {"select.int": selected, "slice.Tensor": sliced}


def viewed(x: Array, view: str, *arguments: Any, **named: Any) -> Any:
    """The view, or list of them, that the aten op `view` makes. torch works most out, without data."""
    if view in _OWN_VIEWS:
        return _OWN_VIEWS[view](x, *arguments, **named)
    overload = find_overload(view)
    assert overload
    try:
        result = overload(torch.empty_strided(x.shape, x.strides, device="meta"), *arguments, **named)
    except (RuntimeError, IndexError, ValueError):
        decline()

    def of_x(tensor: torch.Tensor) -> Array:
        return x.as_strided(tensor.shape, tensor.stride(), int(tensor.storage_offset()))

    return of_x(result) if isinstance(result, torch.Tensor) else list(map(of_x, result))


def _copy_of(view: str) -> Callable[..., Any]:
    def plan(x: Array, *arguments: Any, **named: Any) -> Any:
        result = viewed(x, view, *arguments, **named)
        if isinstance(result, Array):
            return clone(result, memory_format=torch.contiguous_format)
        return [clone(each, memory_format=torch.contiguous_format) for each in result]

    return plan


for _view in _COPIED:
    _packet, _dot, _overload = _view.partition(".")
    op(f"{_packet}_copy{_dot}{_overload}", out=_packet == "narrow")(_copy_of(_view))


@op("view_copy")
def view_copy(x: Array, size: list[int]) -> Array:
    return viewed(clone(x, memory_format=torch.contiguous_format), "view", size)


def _twin(x: Array) -> Array:
    """An uninitialised array with the layout of `x`, which must fill its storage.

    torch gives these ops' results a copy of the input's whole storage, and its offset. A plan knows neither.
    """
    reason = "view of a larger tensor"
    require(x.is_dense, reason)
    guard_storage_size(x, x.numel * x.dtype.itemsize, reason)
    return empty(x.shape, x.dtype, x.strides)


@op("copy")
def copied(x: Array, source: Array, non_blocking: bool) -> Array:
    return copy(_twin(x), source)


def _scatter_into(view: str) -> Callable[..., Array]:
    def plan(x: Array, source: Array, *arguments: Any) -> Array:
        out = copy(_twin(x), x)
        target = viewed(out, view, *arguments)
        require(target.shape == source.shape)
        copy(target, source)
        return out

    return plan


def _among_zeros(view: str) -> Callable[..., Array]:
    def plan(source: Array, shape: list[int], *arguments: Any) -> Array:
        out = full(shape, 0, source.dtype)
        copy(viewed(out, view, *arguments), source)
        return out

    return plan


for _view in "slice.Tensor", "select.int", "diagonal":
    _packet = _view.partition(".")[0]
    op(f"{_packet}_scatter")(_scatter_into(_view))
    op(f"{_packet}_backward")(_among_zeros(_view))


@op("diag_embed")
def diag_embed(x: Array, offset: int, first: int, second: int) -> Array:
    require(x.shape)
    shape = list(x.shape[:-1])
    for dim in sorted(wrap_dim(dim, x.ndim + 1) for dim in (first, second)):
        shape.insert(dim, x.shape[-1] + abs(offset))
    return _among_zeros("diagonal")(x, shape, offset, first, second)
