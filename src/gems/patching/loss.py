"""Fuses a causal language model's loss.

The model's own `forward` runs, on a stand-in whose `lm_head` and `loss_function` differ.
"""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ..fused import cross_entropy, linear_cross_entropy
from .layers import is_plain_linear


def without_logits(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _forward(self, self.training and is_plain_linear(self.lm_head), args, kwargs)


def with_logits(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _forward(self, False, args, kwargs)


def _forward(model: Any, skips_head: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_fused = kwargs.get("labels") is not None and _has_stock_loss(model)
    return type(model).forward(_StandIn(model, skips_head) if is_fused else model, *args, **kwargs)


def _has_stock_loss(model: Any) -> bool:
    function = model.loss_function
    return getattr(function, "__name__", None) == "ForCausalLMLoss" and function.__module__.startswith(
        "transformers."
    )


class _StandIn:
    def __init__(self, model: Any, skips_head: bool) -> None:
        self._model, self._skips_head = model, skips_head

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def lm_head(self, hidden: Tensor) -> Tensor | None:
        self._hidden = hidden
        return None if self._skips_head else self._model.lm_head(hidden)

    def loss_function(
        self, logits: Tensor | None, labels: Tensor, vocab_size: int,
        num_items_in_batch: Tensor | int | None = None, ignore_index: int = -100,
        shift_labels: Tensor | None = None, **unused: Any,
    ) -> Tensor:  # fmt: skip
        x, head = self._hidden if logits is None else logits, self._model.lm_head
        if shift_labels is None:
            shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
        x, target = x.flatten(0, -2), shift_labels.flatten().to(x.device)
        reduction = "mean" if num_items_in_batch is None else "sum"
        if logits is None:
            loss = linear_cross_entropy(
                x, head.weight, target, head.bias, ignore_index=ignore_index, reduction=reduction
            )
        else:
            loss = cross_entropy(x, target, ignore_index=ignore_index, reduction=reduction)
        if num_items_in_batch is None:
            return loss
        return loss / (
            num_items_in_batch.to(x.device) if isinstance(num_items_in_batch, Tensor) else num_items_in_batch
        )
