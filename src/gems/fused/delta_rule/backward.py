"""The backward pass, which needs nothing from the forward pass but its inputs.

One scan computes the state before each chunk again, and another, from the end, the gradient of the state
after each. With those two, every chunk finds its tokens' gradients by itself.

In the terms of summaries.py, the updates are `beta * (V - key_gain * (K @ S))`, and the corrections are U.
"""

from dataclasses import replace
from typing import NamedTuple

import triton
import triton.language as tl

from ...dispatch.registry import call as plan_op
from ...meta.array import Array
from ...meta.shapes import cdiv
from ...ops.attention.addressing import load_rows, store_rows
from ...ops.attention.arguments import Operand, operand
from ...ops.attention.scores import dot
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.copying import cast
from .addressing import assign_columns, from_column, load_state, store_state, tokens_of
from .forward import scan_chunks
from .gradients import chunk_gradients
from .problem import DeltaRule, by_head
from .summaries import load_summary, summarize


class Gradients(NamedTuple):
    q: Array
    k: Array
    v: Array
    g: Array
    beta: Array
    initial_state: Array


def backward(call: DeltaRule, dout: Array, dfinal_state: Array) -> Gradients:
    (batch, heads, key_size, value_size), tiles = call.state_shape, call.tiles("delta_rule_backward")
    dtype = call.dot_dtype(tiles)
    summaries = summarize(call, tiles, scores_dtype=dtype)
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

    # The last kernel has its own tile width and warps, but must keep the scans' chunks and precision.
    gradient_tiles = call.tiles("delta_rule_gradients")
    tiles = replace(tiles, BLOCK_V=gradient_tiles.BLOCK_V, launch_options=gradient_tiles.launch_options)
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
