"""The p-norms of vectors."""

import math

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...language.combiners import larger, plus, smaller
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...plan.number import number
from ...templates.operands import As
from ...templates.reduction import Reduction, reduced_dims
from .logic import is_nonzero
from .results import Dims, count_of, reduced


@triton.jit
def _magnitude(x):
    return tl.abs(x)


@triton.jit
def square(x):
    return x * x


@triton.jit
def square_root(total):
    return libdevice.sqrt(total)


@triton.jit
def _power(x, exponent):
    return libdevice.pow(tl.abs(x), exponent)


# By order: the combiner, its identity, what it combines, and the last step.
_SPECIAL_ORDERS = {
    0: (plus, 0, is_nonzero, None),
    1: (plus, 0, _magnitude, None),
    2: (plus, 0, square, square_root),
    math.inf: (larger, 0, _magnitude, None),
    -math.inf: (smaller, math.inf, _magnitude, None),
}


@op("norm.Scalar", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype", dtypes=FLOATS)
def norm(
    x: Array,
    order: float | None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Array:
    order, dtype, dims = 2 if order is None else order, dtype or x.dtype, reduced_dims(dim, x.ndim)
    require(dtype in FLOATS and (x.numel or 0 <= order < math.inf))
    field = opmath(dtype)
    if order in _SPECIAL_ORDERS:
        combine, identity, prepare, finish = _SPECIAL_ORDERS[order]
        reduction = Reduction(combine, [identity], [field], prepare, finish)
        return reduced(reduction, dtype, [As(x, dtype)], dims, keepdim)
    exponent, inverse = (number(float(each)).to(field) for each in (order, 1 / order))
    reduction = Reduction(plus, [0], [field], _power, _power)
    return reduced(reduction, dtype, [As(x, dtype), exponent], dims, keepdim, [inverse])


@op("linalg_vector_norm", dtypes=FLOATS)
def vector_norm(
    x: Array, order: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Array:
    require(dtype is None or torch.promote_types(x.dtype, dtype) == dtype)
    # A single element is not raised to a power, which could overflow.
    is_magnitude = order != 0 and x.numel and count_of(x, reduced_dims(dim, x.ndim)) == 1
    return norm(x, 1 if is_magnitude else order, dim, keepdim, dtype=dtype)
