"""The repetition penalty of Keskar et al. (2019)."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..language import libdevice
from ..language.blocks import store, widen
from ..meta.array import Array, iota
from ..meta.declining import require
from ..plan.builder import empty
from ..plan.number import Number
from ..templates.copying import contiguous, copy
from ..templates.elementwise import for_each
from ..templates.operands import As, Pointer
from .declare import custom_op, require_floats, require_indices, require_shape, with_shortcut
from .derivatives import with_gradients


def repetition_penalty(logits: Tensor, tokens: Tensor, penalty: float) -> Tensor:
    """New logits, in which those of each row's `tokens` are divided by `penalty`, or multiplied if negative.

    A token counts once however often it occurs, and a negative one is padding.
    """
    return _call(logits, logits, tokens, float(penalty))


@triton.jit
def _penalize(token, start, out_ptr, x_ptr, logits_ptr, vocabulary, penalty, active):
    """Repeats of a token store the same value."""
    tl.device_assert((token < vocabulary) | ~active, "token out of bounds")
    at, counts = start + token, active & (token >= 0) & (token < vocabulary)
    x, logit = widen(tl.load(x_ptr + at, counts)), widen(tl.load(logits_ptr + at, counts))
    store(out_ptr + at, tl.where(logit < 0, x * penalty, libdevice.div_rn(x, penalty)), counts)


@custom_op(
    "repetition_penalty(Tensor x, Tensor logits, Tensor tokens, float penalty) -> Tensor",
    fake=lambda x, *rest: x.new_empty(x.shape),
    dynamic=["penalty"],
    invalid="a token lies beyond the vocabulary",
)
def _repetition_penalty(x: Array, logits: Array, tokens: Array, penalty: Number) -> Array:
    """Scales `x`, which is the logits or their gradient, as the signs of `logits` say."""
    require_floats(logits=logits, x=x)
    require_shape(logits.shape, x=x)
    require_indices(tokens=tokens)
    fits = tokens.ndim == logits.ndim > 0 and tokens.shape[:-1] == logits.shape[:-1]
    require(fits, "tokens must have a row for each row of logits")
    penalty.require(lambda penalty: 0 < penalty < math.inf, reason="penalty must be positive")
    out = copy(empty(x.shape, x.dtype), x)
    for_each(
        _penalize, tokens.shape, As(tokens, torch.int64), iota(tokens.shape, (*out.strides[:-1], 0)),
        *(Pointer(contiguous(each)) for each in (out, x, logits)), x.shape[-1], penalty.to(x.dtype),
    )  # fmt: skip
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:3])
    ctx.penalty = inputs[3]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _call(grad, *ctx.saved_tensors, ctx.penalty), None, None, None


with_gradients(_repetition_penalty, _gradients, setup_context=_save)
_call = with_shortcut(_repetition_penalty)
