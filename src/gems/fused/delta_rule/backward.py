"""The backward pass, which needs nothing from the forward pass but its inputs.

One scan computes the state before each chunk again, and another, from the end, the gradient of the state
after each. With those two, every chunk finds its tokens' gradients by itself.

In the terms of summaries.py, the updates are `beta * (V - key_gain * (K @ S))`, and the corrections are U.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ...dispatch.registry import call as plan_op
from ...language.blocks import store
from ...meta.array import Array
from ...meta.shapes import cdiv
from ...ops.attention.addressing import load_rows, row_pointers, store_rows
from ...ops.attention.arguments import Operand, operand
from ...ops.attention.scores import dot, dot_transposed
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.copying import cast
from .addressing import (
    assign_chunk,
    assign_columns,
    from_column,
    inverse_norm,
    load_gate,
    load_state,
    store_state,
    tokens_of,
)
from .forward import scan_chunks
from .problem import DeltaRule, by_head
from .summaries import decays_of, load_summary, pairs_of_tokens, summarize


class Gradients(NamedTuple):
    q: Array
    k: Array
    v: Array
    g: Array
    beta: Array
    initial_state: Array


def backward(call: DeltaRule, dout: Array, dfinal_state: Array) -> Gradients:
    (batch, heads, key_size, value_size), tiles = call.state_shape, call.tiles("delta_rule_gradients")
    summaries, dtype = summarize(call, tiles), call.dot_dtype(tiles)
    state_rows = cdiv(call.length, tiles.CHUNK) * key_size
    states, dstates = (operand(empty((batch, heads, state_rows, value_size), dtype)) for _ in range(2))
    corrections, dupdates = (operand(empty((batch, heads, call.length, value_size), dtype)) for _ in range(2))
    dinitial_state = empty(
        call.state_shape, call.initial_state.dtype if call.initial_state else call.acc_dtype
    )
    launch(
        scan_chunks, call.programs_by_columns(tiles), None, None, states, corrections,
        operand(call.initial_state), summaries, by_head(call.v), **call.arguments(tiles),
    )  # fmt: skip
    launch(
        scan_chunks_back, call.programs_by_columns(tiles), operand(dinitial_state), dstates, dupdates,
        operand(dfinal_state), summaries, by_head(dout), **call.arguments(tiles),
    )  # fmt: skip

    share_dtype = call.q.dtype if call.group == 1 else call.acc_dtype
    dq, dk = (empty((*call.g.shape, key_size), share_dtype) for _ in range(2))
    dv, dg, dbeta = (empty(each.shape, each.dtype) for each in (call.v, call.g, call.beta))
    launch(
        chunk_gradients, call.programs_by_chunk(tiles), *map(by_head, (dq, dk, dv, dg, dbeta, dout)), states,
        dstates, corrections, dupdates, by_head(call.v), **call.gates(), **call.arguments(tiles),
    )  # fmt: skip
    return Gradients(_sum_of_group(call, dq), _sum_of_group(call, dk), dv, dg, dbeta, dinitial_state)


def _sum_of_group(call: DeltaRule, shares: Array) -> Array:
    """Each value head has a share in the gradient of its query and key."""
    if call.group == 1:
        return shares
    by_group = shares.unflatten(2, (call.k.shape[2], call.group))
    return cast(plan_op("sum.dim_IntList", by_group, [3]), call.q.dtype)


@triton.jit
def scan_chunks_back(
    dinitial_state, dstates, dupdates, dfinal_state, summaries, dout, q, k, length, heads, group,
    CFG: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    origin, key_origin, column = assign_columns(dout, heads, group, CFG, INDEX)
    q, k, dout = Operand(*q), Operand(*k), from_column(dout, column)
    dstate = load_state(dfinal_state, origin, 0, column, k.columns, CFG)
    chunks = tl.cdiv(length, CFG.CHUNK)
    for done in range(chunks):
        chunk = chunks - 1 - done
        store_state(dstates, origin, chunk, column, k.columns, dstate, CFG)
        tokens, valid = tokens_of(chunk, length, CFG)
        summary = load_summary(summaries, origin, chunk, length, heads, CFG)
        query = load_rows(q, key_origin, tokens, valid, CFG.BLOCK_K, CFG)
        key = load_rows(k, key_origin, tokens, valid, CFG.BLOCK_K, CFG)
        dresult = load_rows(dout, origin, tokens, valid, CFG.BLOCK_V, CFG)

        dcorrection = summary.write_gain * dot(key, dstate.to(CFG.DOT_DTYPE), None, CFG)
        dcorrection = dot(tl.trans(summary.scores), dresult, dcorrection, CFG)
        dupdate = dot(tl.trans(summary.inverse), dcorrection.to(CFG.DOT_DTYPE), None, CFG)
        store_rows(from_column(dupdates, column), origin, tokens, valid, dupdate, CFG)
        by_queries = (summary.query_gain * dresult).to(CFG.DOT_DTYPE)
        by_keys = (-summary.key_gain * summary.beta * dupdate).to(CFG.DOT_DTYPE)
        dstate = dot(tl.trans(query), by_queries, summary.decay * dstate, CFG)
        dstate = dot(tl.trans(key), by_keys, dstate, CFG)
    store_state(dinitial_state, origin, 0, column, k.columns, dstate, CFG)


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
    origin, key_origin, chunk = assign_chunk(length, heads, group, CFG, INDEX)
    q, k, scale = Operand(*q), Operand(*k), scale.to(CFG.ACC_DTYPE)
    tokens, valid = tokens_of(chunk, length, CFG)
    rate = load_gate(beta, origin, tokens, valid, CFG)

    # The sums over the values' columns. A key both reads the state and writes it.
    dquery = tl.full((CFG.CHUNK, CFG.BLOCK_K), 0, CFG.ACC_DTYPE)
    dread, dwrite = tl.zeros_like(dquery), tl.zeros_like(dquery)
    dscores = tl.full((CFG.CHUNK, CFG.CHUNK), 0, CFG.ACC_DTYPE)
    doverlaps = tl.zeros_like(dscores)
    drate, ddecay = tl.full((CFG.CHUNK,), 0, CFG.ACC_DTYPE), tl.full((CFG.BLOCK_V,), 0, CFG.ACC_DTYPE)
    for first in range(0, Operand(*v).columns, CFG.BLOCK_V):
        state = load_state(states, origin, chunk, first, k.columns, CFG)
        dstate = load_state(dstates, origin, chunk, first, k.columns, CFG)
        value = load_rows(from_column(v, first), origin, tokens, valid, CFG.BLOCK_V, CFG)
        correction = load_rows(from_column(corrections, first), origin, tokens, valid, CFG.BLOCK_V, CFG)
        dupdate = load_rows(from_column(dupdates, first), origin, tokens, valid, CFG.BLOCK_V, CFG)
        dresult = load_rows(from_column(dout, first), origin, tokens, valid, CFG.BLOCK_V, CFG)
        ddecay += tl.sum(state * dstate, 0)
        drate += tl.sum(dupdate.to(CFG.ACC_DTYPE) * value, 1)
        state, dstate = tl.trans(state.to(CFG.DOT_DTYPE)), tl.trans(dstate.to(CFG.DOT_DTYPE))
        dquery = dot(dresult, state, dquery, CFG)
        dread = dot(dupdate, state, dread, CFG)
        dwrite = dot(correction, dstate, dwrite, CFG)
        dscores = dot(dresult, tl.trans(correction), dscores, CFG)
        doverlaps = dot(dupdate, tl.trans(correction), doverlaps, CFG)
        store_rows(from_column(dv, first), origin, tokens, valid, rate[:, None] * dupdate, CFG)

    # From here on, `dquery` and `dkey` are the gradients of the normalised vectors.
    query = load_rows(q, key_origin, tokens, valid, CFG.BLOCK_K, CFG)
    key = load_rows(k, key_origin, tokens, valid, CFG.BLOCK_K, CFG)
    query_scale, key_scale = inverse_norm(query, CFG), inverse_norm(key, CFG)
    decays = decays_of(load_gate(g, origin, tokens, valid, CFG), CFG)
    row, column = pairs_of_tokens(CFG)
    dquery *= (scale * decays.from_start)[:, None]
    dread *= -decays.from_start[:, None]
    dwrite *= decays.to_end[:, None]
    dscores *= scale * decays.between
    doverlaps *= tl.where(row > column, -decays.between, 0)

    # A factor's logarithm has the gradient of the product, times the product.
    of_reads = tl.sum(dread * key, 1) * key_scale
    of_writes = tl.sum(dwrite * key, 1) * key_scale
    of_overlaps = doverlaps * dot_transposed(key, key, CFG) * key_scale[:, None] * key_scale[None, :]
    of_scores = dscores * dot_transposed(query, key, CFG) * query_scale[:, None] * key_scale[None, :]
    of_pairs = tl.where(row > column, of_scores, 0) + rate[:, None] * of_overlaps
    of_starts = tl.sum(dquery * query, 1) * query_scale + rate * of_reads
    of_starts += tl.sum(of_pairs, 1) - tl.sum(of_pairs, 0)
    # A token's decay acts on what it and later tokens read, and on what earlier ones wrote.
    of_g = tl.sum(tl.where(row >= column, of_starts[:, None], of_writes[:, None]), 0)
    store(row_pointers(Operand(*dg), origin, tokens), of_g + decays.whole * tl.sum(ddecay), valid)
    store(row_pointers(Operand(*dbeta), origin, tokens), drate + of_reads + tl.sum(of_overlaps, 1), valid)

    dquery = dot(dscores * key_scale[None, :], key, dquery, CFG)
    store_rows(Operand(*dq), origin, tokens, valid, _through_norm(dquery, query, query_scale, CFG), CFG)
    doverlaps *= rate[:, None]
    dkey = dot(tl.trans(dscores * query_scale[:, None]), query, rate[:, None] * dread + dwrite, CFG)
    dkey = dot((doverlaps + tl.trans(doverlaps)) * key_scale[None, :], key, dkey, CFG)
    store_rows(Operand(*dk), origin, tokens, valid, _through_norm(dkey, key, key_scale, CFG), CFG)
