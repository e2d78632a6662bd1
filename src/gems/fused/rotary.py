"""Rotary position embedding."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from ..meta.array import Array
from ..meta.declining import require
from ..templates.copying import copy, empty_like
from ..templates.elementwise import elementwise
from .declare import custom_op, require_floats, require_shape, with_shortcut
from .derivatives import with_gradients


def rotary_embedding(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int | None = None, *,
    interleaved: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`x * cos + rotate_half(x) * sin` for `q` and for `k`, each in its own dtype and layout.

    `cos` and `sin` broadcast to both, after a dimension for the heads is put in at `unsqueeze_dim`. They
    have an entry for each feature that is rotated; further features pass unchanged. A feature's partner is in
    the other half, or else its neighbour if `interleaved`.
    """
    return _call(q, k, cos, sin, unsqueeze_dim, interleaved, False)


@triton.jit
def _rotated(x, y, cos_x, cos_y, sin_x, sin_y):
    return x * cos_x - y * sin_x, y * cos_y + x * sin_y


@triton.jit
def _rotated_back(x, y, cos_x, cos_y, sin_x, sin_y):
    return x * cos_x + y * sin_y, y * cos_y - x * sin_x


def plan_rotary_embedding(
    q: Array, k: Array, cos: Array, sin: Array, unsqueeze_dim: int | None, interleaved: bool, transposed: bool
) -> tuple[Array, Array]:
    """The map is linear in `q` and `k`, so its transpose gives their gradients."""
    require_floats(q=q, k=k, cos=cos, sin=sin)
    require_shape(cos.shape, sin=sin)
    require(cos.ndim and cos.shape[-1] % 2 == 0, "the last dimension of cos must be even")
    if unsqueeze_dim is not None:
        is_leading = -cos.ndim - 1 <= unsqueeze_dim < cos.ndim and unsqueeze_dim != -1
        require(is_leading, "unsqueeze_dim must come before the last dimension of cos")
        cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    size = cos.shape[-1]

    def pairs(array: Array) -> list[Array]:
        second, step = (1, 2) if interleaved else (size // 2, 1)
        return [array.narrow(-1, start, size // 2, step) for start in (0, second)]

    def rotate(x: Array) -> Array:
        leading = zip(reversed(cos.shape[:-1]), reversed(x.shape[:-1]), strict=False)
        fits = cos.ndim <= x.ndim and size <= x.shape[-1] and all(own in (1, full) for own, full in leading)
        require(fits, "cos of shape {} does not fit {}", cos.shape, x.shape)
        out, rest = empty_like(x), x.shape[-1] - size
        elementwise(
            _rotated_back if transposed else _rotated, pairs(out), *pairs(x), *pairs(cos), *pairs(sin)
        )
        copy(out.narrow(-1, size, rest), x.narrow(-1, size, rest))
        return out

    return rotate(q), rotate(k)


_rotary_embedding = custom_op(
    "rotary_embedding(Tensor q, Tensor k, Tensor cos, Tensor sin, int? unsqueeze_dim, bool interleaved,"
    " bool transposed) -> (Tensor, Tensor)",
    fake=lambda q, k, *rest: (torch.empty_like(q), torch.empty_like(k)),
)(plan_rotary_embedding)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    q, k, cos, sin, *ctx.options = inputs
    ctx.save_for_backward(cos, sin, *((q, k) if cos.requires_grad or sin.requires_grad else ()))


def table_gradients(
    grads: Sequence[Tensor], inputs: Sequence[Tensor], cos: Tensor, dim: int | None, interleaved: bool,
    transposed: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Those of `cos` and `sin`. The map is linear in them too, so their values do not matter."""

    def of_table(*factors: int) -> Tensor:
        terms = _call(*inputs, *(torch.full_like(cos, each) for each in factors), dim, interleaved, False)
        shape = (cos if dim is None else cos.unsqueeze(dim)).shape
        q, k = (
            (grad * term)[..., : shape[-1]].sum_to_size(shape)
            for grad, term in zip(grads, terms, strict=True)
        )
        return (q + k).reshape(cos.shape)

    if transposed:
        raise NotImplementedError("gems.fused.rotary_embedding has no second derivative for cos and sin")
    return of_table(1, 0), of_table(0, 1)


def _gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    (cos, sin, *inputs), (dim, interleaved, transposed) = ctx.saved_tensors, ctx.options
    of_tables = table_gradients(grads, inputs, cos, dim, interleaved, transposed) if inputs else (None, None)
    return *_call(*grads, cos, sin, dim, interleaved, not transposed), *of_tables, None, None, None


with_gradients(_rotary_embedding, _gradients, setup_context=_save)
_call = with_shortcut(_rotary_embedding)
