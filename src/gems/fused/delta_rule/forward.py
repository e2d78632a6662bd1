"""The chunked forward pass: a program carries a tile of the state through the chunks' summaries.

It writes the output as it goes, so no state but the last reaches memory.
"""

import triton
import triton.language as tl

from ...meta.array import Array
from ...ops.attention.addressing import load_rows, store_rows
from ...ops.attention.arguments import Operand, operand
from ...ops.attention.scores import dot
from ...plan.launch import launch
from .addressing import assign_columns, from_column, load_state, store_state, tokens_of
from .problem import DeltaRule, by_head
from .summaries import load_summary, summarize


def forward(call: DeltaRule, out: Array, final_state: Array) -> None:
    tiles = call.tiles("delta_rule")
    summaries = summarize(call, tiles, scores_dtype=call.acc_dtype)
    launch(
        scan_chunks, call.programs_by_columns(tiles), by_head(out), operand(final_state), None, None,
        operand(call.initial_state), summaries, by_head(call.v), **call.arguments(tiles),
    )  # fmt: skip


@triton.jit
def scan_chunks(
    out, final_state, states, corrections, initial_state, summaries, v, q, k, length, heads, group,
    CFG: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Stores those of its first four arguments that are given. `states` are those before each chunk."""
    origin, key_origin, column = assign_columns(v, heads, group, CFG, INDEX)
    q, k, v = Operand(*q), Operand(*k), from_column(v, column)
    state = load_state(initial_state, origin, 0, column, k.columns, CFG)
    for chunk in range(tl.cdiv(length, CFG.CHUNK)):
        store_state(states, origin, chunk, column, k.columns, state, CFG)
        tokens, valid = tokens_of(chunk, length, CFG)
        summary = load_summary(summaries, origin, chunk, length, heads, CFG)
        key = load_rows(k, key_origin, tokens, valid, CFG.BLOCK_K, CFG)
        value = load_rows(v, origin, tokens, valid, CFG.BLOCK_V, CFG)
        rounded = state.to(CFG.DOT_DTYPE)

        error = value - summary.key_gain * dot(key, rounded, None, CFG)
        correction = dot(summary.inverse, (summary.beta * error).to(CFG.DOT_DTYPE), None, CFG)
        if corrections is not None:
            store_rows(from_column(corrections, column), origin, tokens, valid, correction, CFG)
        if out is not None:
            query = load_rows(q, key_origin, tokens, valid, CFG.BLOCK_K, CFG)
            recalled = summary.query_gain * dot(query, rounded, None, CFG)
            # These terms are large and cancel, so rounding them to a half type would dominate the error.
            result = tl.dot(
                summary.scores, correction, recalled, input_precision=CFG.PRECISION, out_dtype=CFG.ACC_DTYPE
            )
            store_rows(from_column(out, column), origin, tokens, valid, result, CFG)
        written = (summary.write_gain * correction).to(CFG.DOT_DTYPE)
        state = dot(tl.trans(key), written, summary.decay * state, CFG)
    store_state(final_state, origin, 0, column, k.columns, state, CFG)
