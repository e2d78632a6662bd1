"""Decoding with multi-head latent attention, in its absorbed form (DeepSeek-AI, "DeepSeek-V2", 2024).

That is paged attention with one key head, whose key is also its value, and a rotary part that is only a key.
"""

from torch import Tensor

from ..meta.array import Array
from ..meta.declining import require
from ..ops.attention.forward import forward
from ..ops.attention.problem import LARGEST_LATENT, Attention, RotaryParts
from ..plan.builder import empty
from .declare import custom_op, require_shape, with_shortcut
from .derivatives import without_gradients

_LARGEST_ROTARY = 128


def paged_latent_attention(
    q_latent: Tensor, q_rotary: Tensor, latent_cache: Tensor, rotary_cache: Tensor, block_tables: Tensor,
    context_lengths: Tensor, scale: float,
) -> Tensor:  # fmt: skip
    """`softmax((q_latent @ latent.T + q_rotary @ rotary.T) * scale) @ latent` over each sequence's tokens.

    The queries are (sequences, heads, size) or (sequences, tokens, heads, size). The caches are
    (blocks, block size, size), and may be two parts of one tensor. The rest is as for `paged_attention`.
    """
    return _call(q_latent, q_rotary, latent_cache, rotary_cache, block_tables, context_lengths, float(scale))


@custom_op(
    "paged_latent_attention(Tensor q_latent, Tensor q_rotary, Tensor latent_cache, Tensor rotary_cache,"
    " Tensor block_tables, Tensor context_lengths, float scale) -> Tensor",
    fake=lambda q_latent, *rest: q_latent.new_empty(q_latent.shape),
    invalid="a block or a context length is out of range",
)
def _paged_latent_attention(
    q: Array, q_rotary: Array, latent: Array, rotary: Array, tables: Array, lengths: Array, scale: float
) -> Array:
    require(q.ndim in (3, 4), "q_latent must be (sequences, heads, size) or (sequences, tokens, heads, size)")
    require(
        latent.ndim == rotary.ndim == 3 and latent.shape[1], "the caches must be (blocks, block size, size)"
    )
    require(
        q.dtype == q_rotary.dtype == latent.dtype == rotary.dtype, "queries and caches must have one dtype"
    )
    require(0 < latent.shape[2] <= LARGEST_LATENT, f"the latent size must be from 1 to {LARGEST_LATENT}")
    require(0 < rotary.shape[2] <= _LARGEST_ROTARY, f"the rotary size must be from 1 to {_LARGEST_ROTARY}")
    require_shape((*q.shape[:-1], latent.shape[2]), q_latent=q)
    require_shape((*q.shape[:-1], rotary.shape[2]), q_rotary=q_rotary)
    require_shape((*latent.shape[:2], rotary.shape[2]), rotary_cache=rotary)
    require(
        tables.ndim == 2 and tables.shape[0] == q.shape[0], "block_tables must have a row for each sequence"
    )
    out, keys = empty(q.shape, q.dtype), latent.unsqueeze(1)
    call = Attention(
        _by_head(q), keys, keys, scale, after=0, align_end=True, k_lengths=lengths, pages=tables,
        rotary=RotaryParts(_by_head(q_rotary), rotary.unsqueeze(1)),
    )  # fmt: skip
    if out.numel:
        forward(call, _by_head(out), None)
    return out


def _by_head(array: Array) -> Array:
    return array.unsqueeze(2) if array.ndim == 3 else array.transpose(1, 2)


without_gradients(_paged_latent_attention)
_call = with_shortcut(_paged_latent_attention)
