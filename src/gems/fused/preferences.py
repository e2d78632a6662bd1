"""Losses of preference and policy optimisation. Each is a few of torch's ops on `linear_log_probs`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .linear_cross_entropy import linear_log_probs


def linear_dpo_loss(
    hidden: Tensor, weight: Tensor, target: Tensor, reference_log_probs: Tensor, bias: Tensor | None = None,
    *, beta: float = 0.1, ignore_index: int = -100, logit_scale: float = 1.0, softcap: float | None = None,
) -> Tensor:  # fmt: skip
    """Direct preference optimisation (Rafailov and others, 2023): the mean over the pairs.

    `target` is (sequences, length): the chosen sequences, and then their rejected partners.
    `reference_log_probs` has the reference model's sum for each sequence.
    """
    if target.ndim != 2 or len(target) % 2:
        raise ValueError("gems.fused.linear_dpo_loss: target must be (2 * pairs, length)")
    _require_shape("linear_dpo_loss", target.shape[:1], reference_log_probs=reference_log_probs)
    log_probs = linear_log_probs(
        hidden, weight, target, bias, ignore_index=ignore_index, logit_scale=logit_scale, softcap=softcap
    )
    chosen, rejected = (log_probs.sum(-1) - reference_log_probs).chunk(2)
    return -F.logsigmoid(beta * (chosen - rejected)).mean()


def linear_grpo_loss(
    hidden: Tensor, weight: Tensor, target: Tensor, advantages: Tensor, bias: Tensor | None = None, *,
    old_log_probs: Tensor | None = None, reference_log_probs: Tensor | None = None, beta: float = 0.0,
    clip: tuple[float, float] = (0.2, 0.2), ignore_index: int = -100, logit_scale: float = 1.0,
    softcap: float | None = None,
) -> Tensor:  # fmt: skip
    """Group relative policy optimisation (Shao and others, 2024): the mean of the sequences' means.

    `target` is (sequences, length), as are the log-probabilities of the policy that drew it, by default this
    one, and of the reference. `advantages` has one number for each sequence. The ratio of the two policies
    is clipped to `1 - clip[0]` and `1 + clip[1]`, and `beta` weighs the divergence from the reference.
    """
    if target.ndim != 2:
        raise ValueError("gems.fused.linear_grpo_loss: target must be (sequences, length)")
    if beta and reference_log_probs is None:
        raise ValueError("gems.fused.linear_grpo_loss: beta needs reference_log_probs")
    _require_shape("linear_grpo_loss", target.shape[:1], advantages=advantages)
    _require_shape(
        "linear_grpo_loss", target.shape, old_log_probs=old_log_probs, reference_log_probs=reference_log_probs
    )
    log_probs = linear_log_probs(
        hidden, weight, target, bias, ignore_index=ignore_index, logit_scale=logit_scale, softcap=softcap
    )
    counts, advantages = target != ignore_index, advantages[:, None]
    # What is given for an ignored token may be anything, so it is masked before it can overflow.
    old = log_probs.detach() if old_log_probs is None else old_log_probs
    ratio = torch.where(counts, log_probs - old, 0).exp()
    losses = -torch.minimum(ratio * advantages, ratio.clamp(1 - clip[0], 1 + clip[1]) * advantages)
    if beta and reference_log_probs is not None:
        gap = torch.where(counts, reference_log_probs - log_probs, 0)
        losses = losses + beta * (gap.exp() - gap - 1)
    return ((losses * counts).sum(-1) / counts.sum(-1).clamp(min=1)).mean()


def _require_shape(function: str, shape: torch.Size, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.shape != shape:
            raise ValueError(
                f"gems.fused.{function}: {name} must have the shape {tuple(shape)}, not {tuple(tensor.shape)}"
            )
