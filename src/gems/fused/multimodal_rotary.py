"""Multimodal rotary embedding (Wang et al., "Qwen2-VL", 2024).

A token has three positions: in time, height and width. Each frequency follows one of them.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..meta.array import Array, coordinate
from ..meta.declining import require
from ..plan.builder import empty
from ..templates.elementwise import elementwise
from .declare import custom_op, require_floats, require_shape, with_shortcut
from .derivatives import with_gradients
from .rotary import plan_rotary_embedding, table_gradients

_AXES = 3


def multimodal_rotary_embedding(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, sections: Sequence[int], unsqueeze_dim: int | None = None,
    *, interleaved_sections: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`rotary_embedding`, with `cos` and `sin` stacked for time, height and width in a first dimension.

    `sections` says how many frequencies follow each of the three. They come in that order, as in Qwen2-VL,
    or take turns if `interleaved_sections`, as in Qwen3-VL. `unsqueeze_dim` applies to `cos[0]`.
    """
    return _call(q, k, cos, sin, list(sections), unsqueeze_dim, interleaved_sections, False)


def _spatial_frequencies(sections: Sequence[int], interleaved: bool) -> tuple[slice, slice]:
    """Those that follow the height, and the width. All others follow time."""
    time, height, width = sections
    if interleaved:
        return slice(1, _AXES * height, _AXES), slice(2, _AXES * width, _AXES)
    return slice(time, time + height, 1), slice(time + height, time + height + width, 1)


@triton.jit
def _is_among(index, start, stop, STEP: tl.constexpr):
    return (index >= start) & (index < stop) & ((index - start) % STEP == 0)


@triton.jit
def _merged(
    cos_t, cos_h, cos_w, sin_t, sin_h, sin_w, frequency, h_start, h_stop, w_start, w_stop, STEP: tl.constexpr
):
    is_h, is_w = _is_among(frequency, h_start, h_stop, STEP), _is_among(frequency, w_start, w_stop, STEP)
    cos = tl.where(is_h, cos_h, tl.where(is_w, cos_w, cos_t))
    return cos, tl.where(is_h, sin_h, tl.where(is_w, sin_w, sin_t))


@custom_op(
    "multimodal_rotary_embedding(Tensor q, Tensor k, Tensor cos, Tensor sin, int[] sections,"
    " int? unsqueeze_dim, bool interleaved_sections, bool transposed) -> (Tensor, Tensor)",
    fake=lambda q, k, *rest: (torch.empty_like(q), torch.empty_like(k)),
)
def _multimodal_rotary_embedding(
    q: Array, k: Array, cos: Array, sin: Array, sections: list[int], unsqueeze_dim: int | None,
    interleaved: bool, transposed: bool,
) -> tuple[Array, Array]:  # fmt: skip
    """The tables are merged first, since they are small beside `q` and `k`."""
    require_floats(cos=cos, sin=sin)
    require_shape(cos.shape, sin=sin)
    require(cos.ndim > 1 and cos.shape[0] == _AXES, "the first dimension of cos must be 3")
    require(cos.shape[-1] % 2 == 0, "the last dimension of cos must be even")
    require(len(sections) == _AXES and min(sections) >= 0, "sections must be three counts")
    half = cos.shape[-1] // 2
    require(interleaved or sum(sections) == half, "sections must add up to half the last dimension of cos")

    merged_cos, merged_sin = (empty(each.shape[1:], each.dtype) for each in (cos, sin))
    by_axis = (table.select(0, axis) for table in (cos, sin) for axis in range(_AXES))
    targets, sources = (
        [each.unflatten(each.ndim - 1, (2, half)) for each in arrays]
        for arrays in ((merged_cos, merged_sin), by_axis)
    )
    height, width = _spatial_frequencies(sections, interleaved)
    elementwise(
        _merged, targets, *sources, coordinate(targets[0].shape, -1), height.start, height.stop, width.start,
        width.stop, tl.constexpr(height.step),
    )  # fmt: skip
    return plan_rotary_embedding(q, k, merged_cos, merged_sin, unsqueeze_dim, False, transposed)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    q, k, cos, sin, *ctx.options = inputs
    ctx.save_for_backward(cos, sin, *((q, k) if cos.requires_grad or sin.requires_grad else ()))


def _by_axis(merged: Tensor, sections: Sequence[int], interleaved: bool) -> Tensor:
    """Hands each frequency of a merged table's gradient to the axis that it follows."""
    axes = merged.new_zeros(merged.shape[-1] // 2, dtype=torch.int64)
    for axis, frequencies in enumerate(_spatial_frequencies(sections, interleaved), start=1):
        axes[frequencies] = axis
    return torch.stack([torch.where(axes.repeat(2) == axis, merged, 0) for axis in range(_AXES)])


def _gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    (cos, sin, *inputs), (sections, dim, interleaved, transposed) = ctx.saved_tensors, ctx.options
    of_tables: list[Tensor | None] = [None, None]
    if inputs:
        merged = table_gradients(grads, inputs, cos[0], dim, False, transposed)
        of_tables = [_by_axis(each, sections, interleaved) for each in merged]
    return *_call(*grads, cos, sin, sections, dim, interleaved, not transposed), *of_tables, *[None] * 4


with_gradients(_multimodal_rotary_embedding, _gradients, setup_context=_save)
_call = with_shortcut(_multimodal_rotary_embedding)
