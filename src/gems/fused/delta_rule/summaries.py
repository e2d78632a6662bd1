"""All that can be known of a chunk of tokens without the state. Every chunk is worked on at once.

Within a chunk each correction u depends on the earlier ones through a triangular system. With S the state
before the chunk, and the fields of its `Summary`:

    U = inverse @ (beta * (V - key_gain * (K @ S)))
    out = query_gain * (Q @ S) + scores @ U
    S = decay * S + K.T @ (write_gain * U)

The gains, one for each row, hold the decays, the norms and the scale. So Q and K are used as they were given.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from ...ops.attention.addressing import load_rows
from ...ops.attention.arguments import Operand
from ...ops.attention.scores import dot_transposed
from ...plan.builder import empty
from ...plan.launch import launch
from .addressing import assign_chunk, inverse_norm, load_gate, tokens_of
from .problem import DeltaRule, DeltaTiles

# Smaller decays count as zero. They would bring subnormal numbers into the products, which slows a CPU down.
_LEAST_LOG_DECAY = tl.constexpr(-50.0)
# `g` is clamped to this. Such a decay counts as zero anyway, and a chunk's sums stay finite.
_LOG_OF_ZERO = tl.constexpr(-64.0)
# A clamped `g` that is rounded to a multiple of this has 16 bits, so fp32 sums 256 of them exactly.
_COARSE_STEP = tl.constexpr(2.0**-10)


class Summary(NamedTuple):
    """One chunk's values, or the arrays that hold them for every chunk."""

    inverse: Any
    scores: Any
    beta: Any
    query_gain: Any
    key_gain: Any
    write_gain: Any
    decay: Any


class Decays(NamedTuple):
    """The share of the state that is left after some of a chunk's tokens."""

    between: Any  # From the column's token to the row's, and zero above the diagonal.
    from_start: Any
    to_end: Any
    whole: Any


def summarize(call: DeltaRule, tiles: DeltaTiles, scores_dtype: torch.dtype) -> Summary:
    chunks, size = call.programs_by_chunk(tiles), tiles.CHUNK
    inverse, scores = (empty((chunks, size, size), dtype) for dtype in (call.dot_dtype(tiles), scores_dtype))
    beta, query_gain, key_gain, write_gain = (empty((chunks, size), call.acc_dtype) for _ in range(4))
    summaries = Summary(
        inverse, scores, beta, query_gain, key_gain, write_gain, empty((chunks,), call.acc_dtype)
    )
    launch(summarize_chunks, chunks, summaries, **call.gates(), **call.arguments(tiles))
    return summaries


@triton.jit
def _decay(logarithm):
    is_negligible = logarithm < _LEAST_LOG_DECAY
    return tl.where(is_negligible, 0, tl.exp(tl.where(is_negligible, 0, logarithm)))


@triton.jit
def pairs_of_tokens(CFG: tl.constexpr):
    positions = tl.arange(0, CFG.CHUNK)
    return positions[:, None], positions[None, :]


@triton.jit
def decays_of(g, CFG: tl.constexpr):
    """The log decay between two tokens is a difference of running sums of `g`, which would lose digits.
    So `g` is split into a coarse part, whose sums are exact, and a fine part, whose sums are small."""
    g = tl.where(g < _LOG_OF_ZERO, _LOG_OF_ZERO, g)
    coarse = tl.floor(g * (1 / _COARSE_STEP)) * _COARSE_STEP
    fine = g - coarse
    coarse_total, fine_total = tl.sum(coarse), tl.sum(fine)
    coarse_sums, fine_sums = tl.cumsum(coarse, 0), tl.cumsum(fine, 0)
    row, column = pairs_of_tokens(CFG)
    spans = (coarse_sums[:, None] - coarse_sums[None, :]) + (fine_sums[:, None] - fine_sums[None, :])
    return Decays(
        between=_decay(tl.where(row >= column, spans, _LOG_OF_ZERO)),
        from_start=_decay(coarse_sums + fine_sums),
        to_end=_decay((coarse_total - coarse_sums) + (fine_total - fine_sums)),
        whole=_decay(coarse_total + fine_total),
    )


@triton.jit
def _invert(lower, CFG: tl.constexpr):
    """The inverse of the identity plus what `lower` has below its diagonal.

    Each step joins pairs of inverted blocks on the diagonal: [[A, 0], [C, B]] has -B' C A' in its corner.
    """
    row, column = pairs_of_tokens(CFG)
    distance = tl.where(row > column, row ^ column, 0)  # Its top bit is the step that takes an entry in.
    inverse = tl.where(row == column, 1, tl.where(distance == 1, -lower, 0))
    for step in range(1, CFG.CHUNK.bit_length() - 1):
        corners = tl.where(distance >> step == 1, -lower, 0)
        right = tl.dot(corners, inverse, input_precision=CFG.PRECISION, out_dtype=CFG.ACC_DTYPE)
        inverse = tl.dot(inverse, right, inverse, input_precision=CFG.PRECISION, out_dtype=CFG.ACC_DTYPE)
    return inverse


@triton.jit
def _summary_pointers(summaries, origin, chunk, length, heads, CFG: tl.constexpr):
    arrays = Summary(*summaries)
    index = (origin.batch * heads + origin.head) * tl.cdiv(length, CFG.CHUNK) + chunk
    vector = index * CFG.CHUNK + tl.arange(0, CFG.CHUNK)
    matrix = vector[:, None] * CFG.CHUNK + tl.arange(0, CFG.CHUNK)[None, :]
    return Summary(
        arrays.inverse + matrix, arrays.scores + matrix, arrays.beta + vector, arrays.query_gain + vector,
        arrays.key_gain + vector, arrays.write_gain + vector, arrays.decay + index,
    )  # fmt: skip


@triton.jit
def load_summary(summaries, origin, chunk, length, heads, CFG: tl.constexpr):
    """Its vectors are columns."""
    at = _summary_pointers(summaries, origin, chunk, length, heads, CFG)
    return Summary(
        tl.load(at.inverse), tl.load(at.scores), tl.load(at.beta)[:, None], tl.load(at.query_gain)[:, None],
        tl.load(at.key_gain)[:, None], tl.load(at.write_gain)[:, None], tl.load(at.decay),
    )  # fmt: skip


@triton.jit
def summarize_chunks(
    summaries, g, beta, scale, q, k, length, heads, group, CFG: tl.constexpr, INDEX: tl.constexpr
):
    origin, key_origin, chunk = assign_chunk(length, heads, group, CFG, INDEX)
    tokens, valid = tokens_of(chunk, length, CFG)
    query = load_rows(Operand(*q), key_origin, tokens, valid, CFG.BLOCK_K, CFG)
    key = load_rows(Operand(*k), key_origin, tokens, valid, CFG.BLOCK_K, CFG)
    rate = load_gate(beta, origin, tokens, valid, CFG)
    decays = decays_of(load_gate(g, origin, tokens, valid, CFG), CFG)
    query_scale, key_scale = inverse_norm(query, CFG) * scale.to(CFG.ACC_DTYPE), inverse_norm(key, CFG)

    at = _summary_pointers(summaries, origin, chunk, length, heads, CFG)
    tl.store(at.beta, rate)
    tl.store(at.query_gain, decays.from_start * query_scale)
    tl.store(at.key_gain, decays.from_start * key_scale)
    tl.store(at.write_gain, decays.to_end * key_scale)
    tl.store(at.decay, decays.whole)

    weights = decays.between * key_scale[None, :]
    tl.store(at.scores, dot_transposed(query, key, CFG) * weights * query_scale[:, None])
    overlaps = dot_transposed(key, key, CFG) * weights * (rate * key_scale)[:, None]
    tl.store(at.inverse, _invert(overlaps, CFG).to(CFG.DOT_DTYPE))
