"""Attention's gradients in torch's own ops, for a second derivative. This holds the score matrix."""

import math

import torch
from torch import Tensor

from ..meta.dtypes import opmath
from ..ops.attention.problem import LARGEST_HEAD


def differentiable_gradients(
    keeps_graph: bool, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None,
    sinks: Tensor | None, seed: Tensor | None, q_starts: Tensor | None, k_starts: Tensor | None, max_q: int,
    max_k: int, scale: float | None, dropout: float, before: int | None, after: int | None, align_end: bool,
    softcap: float | None,
) -> list[Tensor | None]:  # fmt: skip
    if q_starts is not None:
        raise NotImplementedError("gems.fused.attention has no second derivative for packed sequences")
    # Views, so that each gets its own gradient where one tensor is passed twice.
    inputs = [each if each is None else each.view_as(each) for each in (q, k, v, mask, sinks)]
    q, k, v = (each.to(opmath(q.dtype)) for each in inputs[:3] if each is not None)
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    m, n, (mask, sinks) = q.shape[2], k.shape[2], inputs[3:]

    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    is_seen, shift = q.new_ones(m, n, dtype=torch.bool), (n - m) * align_end
    is_seen = is_seen.tril(n if after is None else shift + after).triu(
        -m if before is None else shift - before
    )
    if mask is not None and mask.dtype == torch.bool:
        is_seen = is_seen & mask
    elif mask is not None:
        scores = scores + mask.to(scores.dtype)
    scores = scores.masked_fill(~is_seen, -math.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.to(scores.dtype)[:, None, None].expand(*q.shape[:3], 1)], -1)
    is_empty_row = (scores == -math.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(is_empty_row, 0).softmax(-1).masked_fill(is_empty_row, 0)[..., :n]
    if seed is not None:
        weights = weights * dropout_gains(weights, dropout, seed)

    wanted = [each for each in inputs if each is not None and each.requires_grad]
    found = iter(torch.autograd.grad((weights @ v).to(grad.dtype), wanted, grad, create_graph=keeps_graph))
    return [next(found) if each is not None and each.requires_grad else None for each in inputs]


def dropout_gains(weights: Tensor, dropout: float, seed: Tensor) -> Tensor:
    """The kernel's factor for each weight: with equal scores and the identity for values, it shows them."""
    batch, heads, m, n = weights.shape
    q, k = weights.new_zeros(batch, heads, m, 1), weights.new_zeros(batch, heads, n, 1)
    options = None, None, seed, None, None, 0, 0, None, dropout, None, None, False, None
    strips = torch.eye(n, dtype=q.dtype, device=q.device).expand(batch, heads, n, n).split(LARGEST_HEAD, -1)
    return torch.cat([torch.ops.gems.attention(q, k, strip, *options)[0] for strip in strips], -1) * n
