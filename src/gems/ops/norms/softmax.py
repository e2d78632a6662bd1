"""Softmax and its logarithm."""

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...dispatch.registry import op
from ...language import libdevice
from ...language.combiners import plus, times
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...meta.shapes import wrap_dims
from ...plan.builder import empty, on_cpu
from ...templates.normalization import normalize
from ...templates.operands import As
from ...templates.reduction import Reduction
from ...templates.statistics import exponentials


@triton.jit
def _finite_or_nan(total):
    """One infinite element makes its whole row NaN."""
    return total + (total - total)


@triton.jit
def _scale(peak, total):
    return peak, libdevice.div_rn(1.0, _finite_or_nan(total))


@triton.jit
def _scale_or_zero(peak, total):
    return peak, tl.where(total == 0, 0, _scale(peak, total)[1])


@triton.jit
def _log_total(peak, total):
    return peak, libdevice.log(_finite_or_nan(total))


@triton.jit
def _probability(peak, scale, x):
    return tl.exp(x - peak) * scale


@triton.jit
def _log_probability(peak, log_total, x):
    return x - peak - log_total


def _forward(finish: JITFunction, formula: JITFunction, x: Array, dim: int, dtype: torch.dtype) -> Array:
    require(dtype in FLOATS)
    out, dims = empty(x.shape, dtype), wrap_dims(dim, x.ndim)
    normalize(exponentials(opmath(dtype), finish), formula, out, [As(x, dtype)], dims, [None, None])
    return out


def _result_type(x: Array, half_to_float: bool) -> torch.dtype:
    require(not half_to_float or (x.dtype == torch.float16 and not on_cpu()))
    return torch.float32 if half_to_float else x.dtype


@op("_softmax", dtypes=FLOATS)
def softmax(x: Array, dim: int, half_to_float: bool = False) -> Array:
    return _forward(_scale, _probability, x, dim, _result_type(x, half_to_float))


@op("_log_softmax", dtypes=FLOATS)
def log_softmax(x: Array, dim: int, half_to_float: bool = False) -> Array:
    return _forward(_log_total, _log_probability, x, dim, _result_type(x, half_to_float))


@op("_safe_softmax")
def safe_softmax(x: Array, dim: int, dtype: torch.dtype | None) -> Array:
    return _forward(_scale_or_zero, _probability, x, dim, dtype or x.dtype)


@triton.jit
def _softmax_gradient(total, grad, y):
    return y * (grad - total)


@triton.jit
def _only_grad(grad, y):
    return grad


@triton.jit
def _log_softmax_gradient(total, grad, y):
    return grad - tl.exp(y) * total


def _backward(
    summand: JITFunction, formula: JITFunction, grad: Array, y: Array, dim: int, input_dtype: torch.dtype
) -> Array:
    out = empty(grad.shape, input_dtype)
    require(grad.shape == y.shape and grad.dtype == y.dtype == _result_type(out, input_dtype != y.dtype))
    total = Reduction(plus, [0], [opmath(y.dtype)], summand)
    normalize(total, formula, out, [grad, y], wrap_dims(dim, y.ndim), [None])
    return out


@op("_softmax_backward_data", dtypes=FLOATS)
def softmax_backward(grad: Array, y: Array, dim: int, input_dtype: torch.dtype) -> Array:
    return _backward(times, _softmax_gradient, grad, y, dim, input_dtype)


@op("_log_softmax_backward_data", dtypes=FLOATS)
def log_softmax_backward(grad: Array, y: Array, dim: int, input_dtype: torch.dtype) -> Array:
    return _backward(_only_grad, _log_softmax_gradient, grad, y, dim, input_dtype)
