"""RMS norm and layer norm over the last dimension, with the residual addition that comes before them."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..language.combiners import plus
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..ops.norms.standardizing import inverse_rms, mean_and_rstd, standardized
from ..ops.pointwise.formulas import rounded
from ..plan.builder import empty
from ..templates.normalization import normalize
from ..templates.reduction import Reduction
from ..templates.statistics import moments
from .declare import custom_op, require_floats, require_shape, with_shortcut
from .derivatives import with_gradients
from .norm_gradients import gradients, save


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6, *, offset: float = 0.0) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * (weight + offset)`, in the dtype of `x`."""
    return _call_rms_norm(x, weight, float(eps), float(offset))[0]


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None = None, eps: float = 1e-6, *, offset: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The `rms_norm` of `x + residual`, and that sum."""
    return _call_add_rms_norm(x, residual, weight, float(eps), float(offset))[:2]


def add_layer_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> tuple[Tensor, Tensor]:
    """The layer norm of `x + residual`, and that sum."""
    return _call_add_layer_norm(x, residual, weight, bias, float(eps))[:2]


@triton.jit
def _sum(x, residual, DTYPE: tl.constexpr):
    """Rounded as it is stored, since the backward pass sees only that."""
    if residual is not None:
        x = rounded(x + residual, DTYPE)
    return x


@triton.jit
def _square(x, residual, DTYPE: tl.constexpr):
    x = _sum(x, residual, DTYPE)
    return x * x


@triton.jit
def _rms_normed(rstd, x, residual, DTYPE: tl.constexpr, weight, offset):
    if offset is not None:
        weight += offset
    x = _sum(x, residual, DTYPE)
    return standardized(None, rstd, x, weight, None), x


@triton.jit
def _layer_normed(mean, rstd, x, residual, DTYPE: tl.constexpr, weight, bias):
    x = _sum(x, residual, DTYPE)
    return standardized(mean, rstd, x, weight, bias), x


def _checked_dtype(x: Array, residual: Array | None, weight: Array | None, bias: Array | None) -> torch.dtype:
    require_floats(x=x, residual=residual, weight=weight, bias=bias)
    require(x.ndim and x.shape[-1], "x needs a last dimension that is not empty")
    require_shape(x.shape, residual=residual)
    require_shape(x.shape[-1:], weight=weight, bias=bias)
    is_alike = all(opmath(each.dtype) == opmath(x.dtype) for each in (residual, weight, bias) if each)
    require(is_alike, "float64 does not mix with other dtypes")
    return torch.promote_types(x.dtype, (residual or x).dtype)


def _statistic(x: Array) -> Array:
    return empty((*x.shape[:-1], 1), opmath(x.dtype))


def plan_rms_norm(
    x: Array, residual: Array | None, weight: Array | None, eps: float, offset: float
) -> tuple[Array, ...]:
    dtype = _checked_dtype(x, residual, weight, None)
    require(weight or not offset, "an offset needs a weight")
    outputs, rstd = [empty(x.shape, dtype) for each in (x, residual) if each], _statistic(x)
    normalize(
        Reduction(plus, [0], [rstd.dtype], _square, inverse_rms), _rms_normed, outputs, [x, residual, dtype],
        [x.ndim - 1], [rstd], [weight, offset or None], [1 / x.shape[-1], eps],
    )  # fmt: skip
    return *outputs, rstd


def _fake_statistic(x: Tensor) -> Tensor:
    return x.new_empty((*x.shape[:-1], 1), dtype=opmath(x.dtype))


def _fake_with_sum(x: Tensor, residual: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    dtype = torch.promote_types(x.dtype, residual.dtype)
    return x.new_empty(x.shape, dtype=dtype), x.new_empty(x.shape, dtype=dtype), _fake_statistic(x)


@custom_op(
    "rms_norm(Tensor x, Tensor? weight, float eps, float offset) -> (Tensor, Tensor)",
    fake=lambda x, *rest: (x.new_empty(x.shape), _fake_statistic(x)),
)
def _rms_norm(x: Array, *rest: Any) -> tuple[Array, ...]:
    return plan_rms_norm(x, None, *rest)


_add_rms_norm = custom_op(
    "add_rms_norm(Tensor x, Tensor residual, Tensor? weight, float eps, float offset)"
    " -> (Tensor, Tensor, Tensor)",
    fake=_fake_with_sum,
)(plan_rms_norm)


@custom_op(
    "add_layer_norm(Tensor x, Tensor residual, Tensor? weight, Tensor? bias, float eps)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    fake=lambda x, *rest: (*_fake_with_sum(x, *rest), _fake_statistic(x)),
)
def _add_layer_norm(
    x: Array, residual: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, ...]:
    dtype = _checked_dtype(x, residual, weight, bias)
    outputs, saved = [empty(x.shape, dtype), empty(x.shape, dtype)], [_statistic(x), _statistic(x)]
    normalize(
        moments(opmath(dtype), mean_and_rstd, _sum), _layer_normed, outputs, [x, residual, dtype],
        [x.ndim - 1], saved, [weight, bias], [eps],
    )  # fmt: skip
    return *outputs, *saved


def _gradients_with_sum(ctx: Any, grad: Any, grad_of_sum: Any, *unused: Any) -> tuple[Any, ...]:
    return gradients(ctx, 2, grad, grad_of_sum)


with_gradients(
    _rms_norm,
    lambda ctx, grad, unused: gradients(ctx, 1, grad, None),
    setup_context=lambda ctx, inputs, output: save(
        ctx, inputs[0], None, output[1], inputs[1], None, *inputs[2:]
    ),
)
with_gradients(
    _add_rms_norm,
    _gradients_with_sum,
    setup_context=lambda ctx, inputs, output: save(
        ctx, output[1], None, output[2], inputs[2], None, *inputs[3:]
    ),
)
with_gradients(
    _add_layer_norm,
    _gradients_with_sum,
    setup_context=lambda ctx, inputs, output: save(ctx, output[1], output[2], output[3], *inputs[2:]),
)
_call_rms_norm, _call_add_rms_norm = with_shortcut(_rms_norm), with_shortcut(_add_rms_norm)
_call_add_layer_norm = with_shortcut(_add_layer_norm)
