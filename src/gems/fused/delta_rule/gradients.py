"""The last step of the backward pass: each chunk finds its tokens' gradients, from what the scans stored.

Five products sum over the values' columns. They take three loops, since their accumulators do not fit in a
GPU's registers together. No loop is pipelined: where a tile is used both in and outside of a `tl.dot`,
Triton's pipeliner overwrites it while sm_90's tensor cores still read it.

The scores come from Q @ K.T, the overlaps from K @ K.T, and `rate` is beta. `dx` is the gradient of `x`.
`of_x` is `dx * x`: if a decay exp(g) multiplies `x`, that is the share of `x` in the gradient of g.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...language.blocks import store
from ...ops.attention.addressing import Origin, load_rows, row_pointers, store_rows
from ...ops.attention.arguments import Operand
from ...ops.attention.scores import dot, dot_transposed
from .addressing import assign_chunk, from_column, inverse_norm, load_gate, load_state, tokens_of
from .summaries import decays_of, pairs_of_tokens


class Chunk(NamedTuple):
    """One chunk of one value head."""

    origin: Origin
    number: Any
    tokens: Any
    valid: Any


@triton.jit
def _load_columns(x, first, chunk, CFG: tl.constexpr):
    return load_rows(from_column(x, first), chunk.origin, chunk.tokens, chunk.valid, CFG.BLOCK_V, CFG)


@triton.jit
def _through_corrections(dv, dout, corrections, dupdates, v, rate, chunk, CFG: tl.constexpr):
    """Stores `dv`. Returns the gradients of the scores and the overlaps, and the values' part of beta's."""
    dscores = tl.full((CFG.CHUNK, CFG.CHUNK), 0, CFG.ACC_DTYPE)
    doverlaps, drate = tl.zeros_like(dscores), tl.zeros_like(rate)
    for first in tl.range(0, Operand(*v).columns, CFG.BLOCK_V, num_stages=1):
        value = _load_columns(v, first, chunk, CFG)
        correction = _load_columns(corrections, first, chunk, CFG)
        dupdate = _load_columns(dupdates, first, chunk, CFG)
        dresult = _load_columns(dout, first, chunk, CFG)
        drate += tl.sum(dupdate.to(CFG.ACC_DTYPE) * value, 1)
        dscores = dot(dresult, tl.trans(correction), dscores, CFG)
        doverlaps = dot(dupdate, tl.trans(correction), doverlaps, CFG)
        dvalue = rate[:, None] * dupdate
        store_rows(from_column(dv, first), chunk.origin, chunk.tokens, chunk.valid, dvalue, CFG)
    return dscores, doverlaps, drate


@triton.jit
def _queries_through_state(dout, states, key_size, chunk, CFG: tl.constexpr):
    dquery = tl.full((CFG.CHUNK, CFG.BLOCK_K), 0, CFG.ACC_DTYPE)
    for first in tl.range(0, Operand(*dout).columns, CFG.BLOCK_V, num_stages=1):
        state = load_state(states, chunk.origin, chunk.number, first, key_size, CFG).to(CFG.DOT_DTYPE)
        dquery = dot(_load_columns(dout, first, chunk, CFG), tl.trans(state), dquery, CFG)
    return dquery


@triton.jit
def _keys_through_state(states, dstates, corrections, dupdates, key_size, chunk, CFG: tl.constexpr):
    """The gradients of the keys as they read the state and as they write it, and that of its decay."""
    dread = tl.full((CFG.CHUNK, CFG.BLOCK_K), 0, CFG.ACC_DTYPE)
    dwrite, ddecay = tl.zeros_like(dread), tl.full((CFG.BLOCK_K,), 0, CFG.ACC_DTYPE)
    for first in tl.range(0, Operand(*states).columns, CFG.BLOCK_V, num_stages=1):
        state = load_state(states, chunk.origin, chunk.number, first, key_size, CFG)
        dstate = load_state(dstates, chunk.origin, chunk.number, first, key_size, CFG)
        correction = _load_columns(corrections, first, chunk, CFG)
        dupdate = _load_columns(dupdates, first, chunk, CFG)
        ddecay += tl.sum(state * dstate, 1)
        dread = dot(dupdate, tl.trans(state.to(CFG.DOT_DTYPE)), dread, CFG)
        dwrite = dot(correction, tl.trans(dstate.to(CFG.DOT_DTYPE)), dwrite, CFG)
    return dread, dwrite, tl.sum(ddecay)


@triton.jit
def _through_norm(dscaled, x, factor, CFG: tl.constexpr):
    """The gradient of `x`, from that of `x * factor`. `factor` is its `inverse_norm`."""
    if CFG.NORMALIZE:
        dscaled -= x * (factor * factor * tl.sum(dscaled * x, 1))[:, None]
    return dscaled * factor[:, None]


@triton.jit
def chunk_gradients(
    dq, dk, dv, dg, dbeta, dout, states, dstates, corrections, dupdates, v, g, beta, scale, q, k, length,
    heads, group, CFG: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    origin, key_origin, number = assign_chunk(length, heads, group, CFG, INDEX)
    q, k, scale = Operand(*q), Operand(*k), scale.to(CFG.ACC_DTYPE)
    tokens, valid = tokens_of(number, length, CFG)
    chunk = Chunk(origin, number, tokens, valid)
    rate = load_gate(beta, origin, tokens, valid, CFG)

    # Pairs of tokens within the chunk.
    dscores, doverlaps, drate = _through_corrections(dv, dout, corrections, dupdates, v, rate, chunk, CFG)
    query = load_rows(q, key_origin, tokens, valid, CFG.BLOCK_K, CFG)
    key = load_rows(k, key_origin, tokens, valid, CFG.BLOCK_K, CFG)
    query_scale, key_scale = inverse_norm(query, CFG), inverse_norm(key, CFG)
    decays = decays_of(load_gate(g, origin, tokens, valid, CFG), CFG)
    row, column = pairs_of_tokens(CFG)
    dscores *= scale * decays.between
    doverlaps *= tl.where(row > column, -decays.between, 0)
    of_overlaps = doverlaps * dot_transposed(key, key, CFG) * key_scale[:, None] * key_scale[None, :]
    drate += tl.sum(of_overlaps, 1)
    of_scores = dscores * dot_transposed(query, key, CFG) * query_scale[:, None] * key_scale[None, :]
    of_pairs = tl.where(row > column, of_scores, 0) + rate[:, None] * of_overlaps
    of_starts = tl.sum(of_pairs, 1) - tl.sum(of_pairs, 0)
    doverlaps *= rate[:, None]
    # Rounded here, these three take fewer registers through the loops below.
    keys_to_queries = (dscores * key_scale[None, :]).to(CFG.DOT_DTYPE)
    queries_to_keys = tl.trans((dscores * query_scale[:, None]).to(CFG.DOT_DTYPE))
    keys_to_keys = ((doverlaps + tl.trans(doverlaps)) * key_scale[None, :]).to(CFG.DOT_DTYPE)

    # `dquery` and `dkey` are the gradients of the normalised vectors.
    dquery = _queries_through_state(dout, states, k.columns, chunk, CFG)
    dquery *= (scale * decays.from_start)[:, None]
    of_starts += tl.sum(dquery * query, 1) * query_scale
    dquery = dot(keys_to_queries, key, dquery, CFG)
    store_rows(Operand(*dq), origin, tokens, valid, _through_norm(dquery, query, query_scale, CFG), CFG)

    dread, dwrite, ddecay = _keys_through_state(states, dstates, corrections, dupdates, k.columns, chunk, CFG)
    dread *= -decays.from_start[:, None]
    dwrite *= decays.to_end[:, None]
    of_reads = tl.sum(dread * key, 1) * key_scale
    of_writes = tl.sum(dwrite * key, 1) * key_scale
    dkey = dot(keys_to_keys, key, rate[:, None] * dread + dwrite, CFG)
    dkey = dot(queries_to_keys, query, dkey, CFG)
    store_rows(Operand(*dk), origin, tokens, valid, _through_norm(dkey, key, key_scale, CFG), CFG)

    # A token's decay acts on what it and later tokens read, and on what earlier ones wrote.
    of_starts += rate * of_reads
    of_g = tl.sum(tl.where(row >= column, of_starts[:, None], of_writes[:, None]), 0)
    store(row_pointers(Operand(*dg), origin, tokens), of_g + decays.whole * ddecay, valid)
    store(row_pointers(Operand(*dbeta), origin, tokens), drate + of_reads, valid)
