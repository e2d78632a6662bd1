"""Fuses a causal language model's loss with its last linear layer, so that the logits are never stored.

The model's own `forward` runs, but with a stand-in for `self`. The stand-in's `lm_head` returns
`DeferredLogits`, and its `loss_function` hands those to `linear_cross_entropy`.
"""

import inspect
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..fused import cross_entropy, linear_cross_entropy
from . import linear
from .forwards import can_fuse, is_untouched, stock
from .logits import DeferredLogits, without_logits
from .loss_source import check_uses_of_self, only_scales_logits, tree_of
from .proofs import Binding, Fusion, Unproven, module_of, original, probing, read, the_one_that_agrees

_NAME = "ForCausalLMLoss"
_WORDS = "contiguous cross_entropy device float functional is_tensor nn pad to torch view"
_PARAMETERS = [
    "logits",
    "labels",
    "vocab_size",
    "num_items_in_batch",
    "ignore_index",
    "shift_labels",
    "kwargs",
]


class _Form(NamedTuple):
    loss: Binding
    skips_head: bool


def prove(model: Any, *, keep_logits: bool) -> Fusion:
    binding, forward = original(type(model), "forward")
    tree = tree_of(forward)
    check_uses_of_self(tree)
    of_loss = _prove_loss(model.loss_function)
    skips_head = not keep_logits and isinstance(getattr(model, "lm_head", None), nn.Module)
    skips_head = skips_head and only_scales_logits(tree)
    bindings = binding, *of_loss, original(F, "cross_entropy")[0], linear.binding()
    op = "linear_cross_entropy" if skips_head else "cross_entropy"
    return Fusion(op, partial(_forward, _Form(of_loss[0], skips_head)), bindings)


def _prove_loss(function: Any) -> list[Binding]:
    is_named = inspect.isfunction(function) and function.__code__.co_qualname == _NAME
    if not is_named or not module_of(function).__name__.startswith("transformers."):
        raise Unproven(f"its loss_function is not transformers' {_NAME}")
    bindings = read(module_of(function), _NAME, _WORDS)
    if list(inspect.signature(function).parameters) != _PARAMETERS:
        raise Unproven(f"{_NAME} has parameters that gems does not expect")
    with probing() as make:
        logits, labels = make(2, 3, 5), torch.tensor([[1, 4, 0], [2, -100, 3]])
        total = F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten(), reduction="sum")
        found = function(logits, labels, 5), function(logits, labels, 5, num_items_in_batch=7)
        the_one_that_agrees(found, {None: (total / 3, total / 7)}, "the cross entropy of the next token")
    return bindings


def _forward(form: _Form, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("labels") is None or self.loss_function is not form.loss.function:
        return stock(self, *args, **kwargs)
    if not (form.skips_head and self.training):
        return type(self).forward(_StandIn(self), *args, **kwargs)
    return without_logits(type(self).forward(_StandInWithoutHead(self), *args, **kwargs))


class _StandIn:
    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def loss_function(
        self, logits: Any, labels: Tensor, vocab_size: int, num_items_in_batch: Tensor | int | None = None,
        ignore_index: int = -100, shift_labels: Tensor | None = None, **unused: Any,
    ) -> Tensor:  # fmt: skip
        is_deferred = isinstance(logits, DeferredLogits)
        x = logits.hidden if is_deferred else logits
        if shift_labels is None:
            shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
        classes = logits.head.out_features if is_deferred else x.shape[-1]
        if not can_fuse(x) or type(shift_labels) is not Tensor or classes != vocab_size:
            logits = logits.computed() if is_deferred else logits
            options = num_items_in_batch, ignore_index, shift_labels
            return self._model.loss_function(logits, labels, vocab_size, *options)

        x, target = x.flatten(0, -2), shift_labels.flatten().to(x.device)
        reduction = "mean" if num_items_in_batch is None else "sum"
        if is_deferred:
            loss = linear_cross_entropy(
                x, logits.head.weight, target, logits.head.bias, ignore_index=ignore_index,
                reduction=reduction, logit_scale=logits.scale, softcap=logits.softcap,
            )  # fmt: skip
        else:
            loss = cross_entropy(x, target, ignore_index=ignore_index, reduction=reduction)
        if isinstance(num_items_in_batch, Tensor):
            return loss / num_items_in_batch.to(x.device)
        return loss if num_items_in_batch is None else loss / num_items_in_batch


class _StandInWithoutHead(_StandIn):
    def lm_head(self, hidden: Tensor) -> Any:
        head = self._model.lm_head
        if not (type(head) is nn.Linear and is_untouched(head) and can_fuse(hidden, head.weight)):
            return head(hidden)
        fits = hidden.dtype == head.weight.dtype or torch.is_autocast_enabled(hidden.device.type)
        return DeferredLogits(hidden, head) if fits else head(hidden)
