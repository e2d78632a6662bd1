"""How each of torch's attention back ends lays out its result and its gradients.

Code that calls `view` on one of them, in a hook or a custom backward, depends on that.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend

_BY_POSITION = [0, 2, 1, 3]  # The heads of one position side by side.
_FLASH_HEAD_MULTIPLE = 8


def with_math_gradients(q: Tensor, k: Tensor, v: Tensor, is_grouped: bool) -> list[Tensor] | None:
    """The operands, made to get their gradients in the math back end's layouts, which are `matmul`'s.

    None where `matmul` may fold a batch into one matrix. Its layouts then follow no simple rule.
    """
    operands = [q, k, v]
    if not (torch.is_grad_enabled() and any(each.requires_grad for each in operands)):
        return operands
    orders = [list(range(each.ndim)) for each in operands]
    if any(each.ndim == 2 for each in operands):
        if not all(each.ndim == 2 and each.stride(0) >= each.stride(1) > 0 for each in operands):
            return None
    elif not is_grouped and len({each.shape[0] for each in operands if each.ndim == 3}) > 1:
        return None
    elif not is_grouped or q.shape[-3] == k.shape[-3]:  # Else the last step is a sum over shared heads.
        orders[1][-2:] = reversed(orders[1][-2:])  # The product is with the transposed keys.
    return list(map(_with_gradient_order, operands, orders))


def math_result(out: Tensor) -> Tensor:
    """Always a copy: the math back end's result is no view and is not saved, so it may change in place."""
    return out.clone(memory_format=torch.contiguous_format)


def with_fused_gradients(back_end: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    """As `with_math_gradients`, for another back end. The operands have four dimensions."""
    return [_with_gradient_order(each, _fused_order(back_end, each)) for each in (q, k, v)]


def fused_result(back_end: SDPBackend, out: Tensor, q: Tensor) -> Tensor:
    if padding := _head_padding(back_end, q):
        return F.pad(out, (0, padding))[..., :-padding]
    order = _fused_order(back_end, q)
    if out.permute(order).is_contiguous():
        return out
    return torch.empty_permuted(out.shape, order, dtype=out.dtype, device=out.device).copy_(out)


def _head_padding(back_end: SDPBackend, operand: Tensor) -> int:
    """Flash attention works on contiguous, padded copies where the head size does not suit it."""
    return -operand.shape[-1] % _FLASH_HEAD_MULTIPLE if back_end == SDPBackend.FLASH_ATTENTION else 0


def _fused_order(back_end: SDPBackend, operand: Tensor) -> list[int]:
    """The dimensions of an operand's gradient, and of the result for `q`, from the outermost in memory."""
    if back_end == SDPBackend.EFFICIENT_ATTENTION:
        return _BY_POSITION
    if _head_padding(back_end, operand):
        return [0, 1, 2, 3]
    strides = operand.stride()
    return [*sorted(range(3), key=lambda dim: -strides[dim]), 3]


def _with_gradient_order(tensor: Tensor, order: list[int]) -> Tensor:
    if not (torch.is_grad_enabled() and tensor.requires_grad):
        return tensor
    alias = tensor.view_as(tensor)  # The hook must not see the gradients of the tensor's other uses.
    alias.register_hook(partial(_dense_in_order, order))
    return alias


def _dense_in_order(order: list[int], tensor: Tensor | None) -> Tensor | None:
    if tensor is None:
        return None
    return tensor.permute(order).contiguous().permute([order.index(dim) for dim in range(len(order))])
