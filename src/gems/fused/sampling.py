"""Draws the next token, with a temperature, top-k and top-p.

Each candidate gets a whole number of tickets in proportion to its probability. Their running total is exact,
and two searches in it find the end of the nucleus and the owner of a random ticket.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..dispatch.registry import call
from ..language import libdevice
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..ops.sorting.keys import row_starts
from ..ops.sorting.rows import as_rows
from ..ops.sorting.searching import bisect
from ..ops.sorting.selecting import select_rows
from ..plan.builder import empty
from ..plan.number import Number
from ..templates.copying import reshape
from ..templates.elementwise import elementwise
from ..templates.operands import Pointer
from .declare import custom_op, require_floats, require_shape, with_shortcut


def sample_tokens(
    logits: Tensor, *, temperature: float = 1.0, top_k: int | None = None, top_p: float = 1.0,
    generator: torch.Generator | None = None,
) -> Tensor:  # fmt: skip
    """One token for each row of `logits`, drawn from `softmax(logits / temperature)`.

    Only the `top_k` likeliest take part, and of those the fewest that hold `top_p` of their probability.
    A temperature of 0 picks the likeliest.
    """
    if temperature == 0:
        temperature, top_k = 1.0, 1
    options: dict[str, Any] = {"generator": generator} if generator else {}  # Dynamo refuses None.
    noise = torch.randint(2**62, logits.shape[:-1], device=logits.device, **options)
    return _call(logits, noise, float(temperature), top_k, None if top_p == 1 else float(top_p))


@triton.jit
def _tickets(logit, peak, temperature, scale, active):
    is_finite = tl.abs(peak) < float("inf")
    tl.device_assert(is_finite | ~active, "logits must not be NaN, inf, or all -inf")
    return tl.where(is_finite, libdevice.exp((logit - peak) / temperature) * scale, 0).to(tl.int64)


@triton.jit
def _is_below(end, ticket):
    return end < ticket


@triton.jit
def _draw(start, noise, ends_ptr, tokens_ptr, size, turns, top_p, active):
    total = tl.load(ends_ptr + (start + size - 1), active, 0)
    if top_p is not None:
        needed = (total.to(top_p.dtype) * top_p).to(tl.int64)
        last = tl.minimum(bisect(ends_ptr, start, size, turns, needed, _is_below, active), size - 1)
        total = tl.load(ends_ptr + (start + last), active, 0)
    ticket = tl.umulhi(noise.to(tl.uint64) << 2, total.to(tl.uint64)).to(tl.int64) + 1
    place = tl.minimum(bisect(ends_ptr, start, size, turns, ticket, _is_below, active), size - 1)
    return place if tokens_ptr is None else tl.load(tokens_ptr + (start + place), active)


@custom_op(
    "sample_tokens(Tensor logits, Tensor noise, float temperature, int? top_k, float? top_p) -> Tensor",
    fake=lambda logits, noise, *rest: noise.new_empty(noise.shape),
    dynamic=["temperature", "top_p"],
    invalid="a row of logits holds NaN or inf, or only -inf",
)
def _sample_tokens(
    logits: Array, noise: Array, temperature: Number, top_k: int | None, top_p: Number | None
) -> Array:
    """`noise` is uniform below 2^62."""
    require_floats(logits=logits)
    require(logits.ndim and logits.shape[-1], "logits need a last dimension that is not empty")
    require_shape(logits.shape[:-1], noise=noise)
    require(top_k is None or top_k > 0, "top_k must be positive")
    temperature.require(lambda value: 1e-30 < value < math.inf, reason="temperature must be 0 or positive")
    if top_p is not None:
        top_p.require(lambda value: 0 <= value <= 1, reason="top_p must be from 0 to 1")

    candidates, size = as_rows(logits, -1), min(top_k or logits.shape[-1], logits.shape[-1])
    if top_p is None and size == logits.shape[-1]:
        tokens, peak = None, call("amax", candidates, [1], True)
    else:
        candidates, tokens = select_rows(candidates, size, descending=True)
        peak = candidates.narrow(1, 0, 1)
    tickets, out = empty(candidates.shape, torch.int64), empty(noise.shape, torch.int64)
    wide = opmath(logits.dtype)
    elementwise(_tickets, tickets, candidates, peak, temperature.to(wide), 2.0 ** (62 - size.bit_length()))
    elementwise(
        _draw, out.view(out.numel, 1), row_starts(tickets), reshape(noise, out.numel, 1),
        Pointer(call("cumsum", tickets, 1)), tokens and Pointer(tokens), size, size.bit_length(),
        None if top_p is None else top_p.to(wide),
    )  # fmt: skip
    return out


_call = with_shortcut(_sample_tokens)
