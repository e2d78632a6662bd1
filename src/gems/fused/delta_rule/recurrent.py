"""The rule as it is defined, token by token. Decoding reads and writes each state once, and little else."""

import triton
import triton.language as tl

from ...meta.array import Array
from ...ops.attention.addressing import below, row_pointers
from ...ops.attention.arguments import Operand, operand
from ...plan.launch import launch
from .addressing import assign_columns, from_column, inverse_norm, load_gate, load_state, store_state
from .problem import DeltaRule, by_head


def recur(call: DeltaRule, out: Array, final_state: Array) -> None:
    tiles = call.tiles("delta_rule_recurrent")
    launch(
        scan_tokens, call.programs_by_columns(tiles), by_head(out), operand(final_state),
        operand(call.initial_state), by_head(call.v), **call.gates(), **call.arguments(tiles),
    )  # fmt: skip


@triton.jit
def _token_pointers(x, origin, token, WIDTH: tl.constexpr, CFG: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    pointers = row_pointers(x, origin, token) + columns * x.column_stride
    return pointers, below(columns, x.columns, CFG.HEAD_IS_PADDED)


@triton.jit
def _load_token(x, origin, token, WIDTH: tl.constexpr, CFG: tl.constexpr):
    pointers, valid = _token_pointers(x, origin, token, WIDTH, CFG)
    return tl.load(pointers, valid, 0).to(CFG.ACC_DTYPE)


@triton.jit
def scan_tokens(
    out, final_state, initial_state, v, g, beta, scale, q, k, length, heads, group, CFG: tl.constexpr,
    INDEX: tl.constexpr,
):  # fmt: skip
    origin, key_origin, column = assign_columns(v, heads, group, CFG, INDEX)
    q, k, v, out = Operand(*q), Operand(*k), from_column(v, column), from_column(out, column)
    state = load_state(initial_state, origin, 0, column, k.columns, CFG)
    for token in range(length):
        query = _load_token(q, key_origin, token, CFG.BLOCK_K, CFG)
        key = _load_token(k, key_origin, token, CFG.BLOCK_K, CFG)
        value = _load_token(v, origin, token, CFG.BLOCK_V, CFG)
        query *= inverse_norm(query, CFG) * scale.to(CFG.ACC_DTYPE)
        key *= inverse_norm(key, CFG)

        decay = tl.exp(load_gate(g, origin, token, True, CFG))
        error = value - decay * tl.sum(key[:, None] * state, 0)
        correction = load_gate(beta, origin, token, True, CFG) * error
        state = decay * state + key[:, None] * correction[None, :]
        pointers, valid = _token_pointers(out, origin, token, CFG.BLOCK_V, CFG)
        tl.store(pointers, tl.sum(query[:, None] * state, 0).to(out.ptr.dtype.element_ty), valid)
    store_state(final_state, origin, 0, column, k.columns, state, CFG)
