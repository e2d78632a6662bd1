"""Reductions of truth values."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...dispatch.registry import op
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...meta.shapes import broadcast_shapes
from ...plan.builder import host_call, on_cpu
from ...plan.number import number
from ...plan.values import Deferred
from ...templates.operands import As
from ...templates.reduction import Reduction, reduced_dims
from ..pointwise.formulas import rounded
from .results import Dims, reduced


@triton.jit
def _both(x, y):
    return x & y


@triton.jit
def _either(x, y):
    return x | y


@triton.jit
def is_nonzero(x):
    return x != 0


def _truth(combine: JITFunction, x: Array, dim: Dims, keepdim: bool) -> Array:
    """For `all` and `any`, unlike other reductions, an empty list of dimensions means none of them."""
    reduction = Reduction(combine, [int(combine is _both)], [torch.int8], is_nonzero)
    dtype = torch.uint8 if x.dtype == torch.uint8 else torch.bool
    return reduced(reduction, dtype, [x], () if dim == [] else reduced_dims(dim, x.ndim), keepdim)


@op("all", "all.dim", "all.dims")
def all_(x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return _truth(_both, x, dim, keepdim)


@op("any", "any.dim", "any.dims")
def any_(x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return _truth(_either, x, dim, keepdim)


op("_is_all_true", dtypes=frozenset({torch.bool}))(all_)
op("_is_any_true", dtypes=frozenset({torch.bool}))(any_)


@op("count_nonzero", "count_nonzero.dim_IntList")
def count_nonzero(x: Array, dim: Dims) -> Array:
    count = Reduction(plus, [0], [torch.int32 if x.numel < 2**31 else torch.int64], is_nonzero)
    return reduced(count, torch.int64, [x], reduced_dims(dim, x.ndim))


def _holds_everywhere(predicate: JITFunction, operands: Sequence[Any]) -> Deferred:
    reduction = Reduction(_both, [1], [torch.int8], predicate)
    return host_call(torch.Tensor.item, reduced(reduction, torch.bool, operands, range(operands[0].ndim)))


@triton.jit
def _are_equal(x, y):
    return x == y


@op("equal")
def equal(x: Array, y: Array) -> Deferred | bool:
    require(x.dtype == y.dtype, "mixed dtypes")
    return x.shape == y.shape and _holds_everywhere(_are_equal, [x, y])


@triton.jit
def _are_close(x, y, rtol, atol, EQUAL_NAN: tl.constexpr, DTYPE: tl.constexpr):
    """torch rounds each step to the operands' dtype."""
    gap = tl.abs(rounded(x - y, DTYPE))
    allowed = rounded(atol + tl.abs(rounded(rtol * y, DTYPE)), DTYPE)
    is_close = (x == y) | ((gap <= allowed) & (gap < float("inf")))
    if EQUAL_NAN:
        is_close |= (x != x) & (y != y)
    return is_close


@op("allclose", dtypes=FLOATS)
def allclose(x: Array, y: Array, rtol: float, atol: float, equal_nan: bool) -> Deferred:
    require(x.dtype == y.dtype and rtol >= 0 and atol >= 0)
    tolerances = [
        number(float(rtol)).to(opmath(x.dtype)),
        As(number(float(atol)), x.dtype if on_cpu() else opmath(x.dtype)),
    ]
    x = x.expand(broadcast_shapes(x.shape, y.shape))
    return _holds_everywhere(_are_close, [x, y, *tolerances, equal_nan, x.dtype])
