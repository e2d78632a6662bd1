"""Weight norm: a direction `v`, rescaled to the lengths `g` along one dimension."""

import triton

from ...dispatch.registry import op
from ...language import libdevice
from ...language.combiners import plus
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, opmath
from ...plan.builder import empty
from ...templates.normalization import normalize
from ...templates.reduction import Reduction, reduced_shape
from ..reductions.vector_norms import square, square_root


def _other_dims(v: Array, g: Array, dim: int) -> list[int]:
    require(v.ndim and dim in (0, v.ndim - 1) and g.numel == v.shape[dim] and g.dtype == v.dtype)
    require(v.numel, "empty input")
    require(v.is_contiguous and g.is_contiguous, "input not dense")
    return [other for other in range(v.ndim) if other != dim]


@triton.jit
def _rescaled(norm, v, g):
    return v * libdevice.div_rn(g, norm)


@op("_weight_norm_interface", dtypes=FLOATS)
def weight_norm(v: Array, g: Array, dim: int) -> tuple[Array, Array]:
    dims, field = _other_dims(v, g, dim), opmath(v.dtype)
    out, norms = empty(v.shape, v.dtype), empty(g.shape, field, g.strides)
    length = Reduction(plus, [0], [field], square, square_root)
    normalize(length, _rescaled, out, [v], dims, [norms], [g.view(*reduced_shape(v.shape, dims, True))])
    return out, norms


@triton.jit
def _along_direction(grad, v, norm):
    return grad * (v / norm)


@triton.jit
def _direction_gradient(along, grad, v, norm, g):
    return (g / norm) * (grad - v * (along / norm))


@op("_weight_norm_interface_backward", dtypes=FLOATS)
def weight_norm_backward(grad: Array, v: Array, g: Array, norms: Array, dim: int) -> tuple[Array, Array]:
    dims, field = _other_dims(v, g, dim), opmath(v.dtype)
    require(
        grad.shape == v.shape and grad.dtype == v.dtype and norms.numel == g.numel and norms.dtype == field
    )
    require(norms.is_contiguous)
    grad_v, grad_g = empty(v.shape, v.dtype), empty(g.shape, g.dtype)
    shape = reduced_shape(v.shape, dims, True)
    along, operands = Reduction(plus, [0], [field], _along_direction), [grad, v, norms.view(*shape)]
    normalize(along, _direction_gradient, grad_v, operands, dims, [grad_g], [g.view(*shape)])
    return grad_v, grad_g
