"""Scales down each slice whose norm is above a limit."""

import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...language import libdevice
from ...language.combiners import times
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...meta.shapes import wrap_dim
from ...plan.builder import empty
from ...plan.number import number
from ...templates.elementwise import elementwise
from ...templates.operands import As


@triton.jit
def _factor(norm, limit):
    return tl.where(norm > limit, libdevice.div_rn(limit, norm + 1e-7), 1)


def _renorm_into(out: Array, x: Array, order: float, dim: int, limit: float) -> Array:
    require(x.ndim > 1 and order > 0 and limit >= 0)
    dim, wide = wrap_dim(dim, x.ndim), opmath(x.dtype)
    others = [each for each in range(x.ndim) if each != dim]
    norms = call("linalg_vector_norm", x, order, others, True, dtype=wide)
    factors = empty(norms.shape, x.dtype)  # torch too rounds them to a half type.
    elementwise(_factor, factors, norms, As(number(float(limit)), wide))
    elementwise(times, out, x, factors)
    return out


@op("renorm", dtypes=FLOATS)
def renorm(x: Array, order: float, dim: int, limit: float) -> Array:
    return _renorm_into(empty(x.shape, x.dtype), x, order, dim, limit)


@op("renorm_", dtypes=FLOATS)
def renorm_(x: Array, order: float, dim: int, limit: float) -> Array:
    return _renorm_into(x, x, order, dim, limit)
