"""Leads `scaled_dot_product_attention` to `attention` where no overload of gems' would be reached.

That is where torch would build the score matrix, and with dropout. The composite asks for its back end
without the dispatcher, so overriding `_fused_sdp_choice` would change nothing.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from ..dispatch.redirects import redirect
from ..interop import torch_internals
from ..meta.dtypes import FLOATS
from ..ops.attention.problem import LARGEST_HEAD
from . import sdpa_layouts
from .attention import attention

_NAME = "scaled_dot_product_attention"
_MATH = SDPBackend.MATH.value


@redirect(_NAME, to="_scaled_dot_product_flash_attention_for_cpu.default", device_types=["cpu"])
@redirect(_NAME, to="_scaled_dot_product_efficient_attention.default", device_types=["cuda"])
def scaled_dot_product_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, dropout: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor | None:  # fmt: skip
    if torch_internals.BATCHES_3D_ATTENTION and q.ndim == k.ndim == v.ndim == 3:
        return _as_a_batch_of_one(q, k, v, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)
    try:
        choice = torch_internals.attention_backend(q, k, v, mask, dropout, is_causal, enable_gqa=enable_gqa)
    except (RuntimeError, IndexError):
        return None
    if choice != _MATH and not dropout:
        return None
    is_math_asked_for = choice == _MATH and not torch.backends.cuda.flash_sdp_enabled()
    if is_math_asked_for or not 0 <= dropout <= 1:
        return None
    if not _are_plain(q, k, v, mask) or (is_causal and mask is not None):
        return None
    if (leading := _leading_shape(q, k, v, mask, enable_gqa)) is None:
        return None

    if choice == _MATH:
        if (operands := sdpa_layouts.with_math_gradients(q, k, v, enable_gqa)) is None:
            return None
        q, k, v = operands
    shape = (*leading, q.shape[-2], v.shape[-1])
    batch, heads = [1, 1, *leading][:-1], [1, *leading][-1]
    key_heads = k.shape[-3] if enable_gqa else heads
    q, k, v = (_four_dimensional(*each, batch) for each in ((q, heads), (k, key_heads), (v, key_heads)))
    if mask is not None and mask.ndim > 3 and len(leading) > 2:
        mask = _four_dimensional(mask, mask.shape[-3], batch)
    if choice != _MATH:
        q, k, v = sdpa_layouts.with_fused_gradients(SDPBackend(choice), q, k, v)
    try:
        out = attention(q, k, v, mask, causal=is_causal, scale=scale, dropout=dropout)
    except ValueError:  # Such as a kernel that failed to build: a fused op has no fallback of its own.
        return None
    if choice == _MATH:
        return sdpa_layouts.math_result(out.view(shape))
    out = sdpa_layouts.fused_result(SDPBackend(choice), out, q)
    return out if out.shape == shape else out.view(shape)


def _as_a_batch_of_one(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *options: Any, **named: Any
) -> Tensor | None:
    if not _are_plain(q, k, v, mask) or (mask is not None and mask.ndim > 3):
        return None
    mask = mask[None] if mask is not None and mask.ndim == 3 else mask
    out = scaled_dot_product_attention(q[None], k[None], v[None], mask, *options, **named)
    return None if out is None else out.squeeze(0)


def _are_plain(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> bool:
    tensors = (q, k, v) if mask is None else (q, k, v, mask)
    is_saved = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    return (
        all(
            each.layout == torch.strided and not each.is_nested and each.device == q.device
            for each in tensors
        )
        and all(each.dtype == q.dtype and each.ndim >= 2 and each.numel() for each in (q, k, v))
        and not (is_saved and any(each.is_inference() for each in tensors))
        and q.dtype in FLOATS
        and (mask is None or mask.dtype in (torch.bool, torch.float32, q.dtype))
        and (q.shape[-1], k.shape[-2]) == (k.shape[-1], v.shape[-2])
        and max(q.shape[-1], v.shape[-1]) <= LARGEST_HEAD
    )


def _leading_shape(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_grouped: bool
) -> torch.Size | None:
    """The result's sizes up to its heads; None if the arguments do not fit together."""
    shapes = [each.shape[:-2] for each in (q, k, v)]
    if is_grouped:
        if not all(shapes) or k.shape[-3] != v.shape[-3] or q.shape[-3] % k.shape[-3]:
            return None
        shapes = [torch.Size((*shape[:-1], q.shape[-3])) for shape in shapes]
    try:
        scores = (*_broadcast(*shapes[:2]), q.shape[-2], k.shape[-2])
        if mask is not None:
            mask.expand(scores)
        return _broadcast(*shapes)
    except RuntimeError:
        return None


def _broadcast(*shapes: torch.Size) -> torch.Size:
    return shapes[0] if len(set(shapes)) == 1 else torch.broadcast_shapes(*shapes)


def _four_dimensional(tensor: Tensor, heads: int, batch: list[int]) -> Tensor:
    if tensor.shape[:-2] == (*batch[2:], heads) and tensor.ndim == 4:
        return tensor
    return tensor.expand(*batch, heads, -1, -1).flatten(0, -4)
