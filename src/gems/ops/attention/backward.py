"""The backward pass, which computes each tile of probabilities again from the rows' logsumexp.

One kernel owns a block of keys and loops over queries; another owns a block of queries and loops over keys.
No two programs add to one address, so gradients are the same on every run.

Where few programs fill the device, the first kernel does it all, with five matrix products a tile instead of
seven: a program takes many blocks of keys in turn, and adds to its own copy of the queries' gradient.
"""

import triton
import triton.language as tl

from ...dispatch.registry import call as plan_op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.shapes import cdiv
from ...meta.symbolic import maximum, minimum
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.copying import copy, fill
from ...templates.elementwise import elementwise
from .addressing import (
    Origin,
    assign_program,
    below,
    first_stage,
    load_rows,
    locate_sequence,
    make_descriptor,
    row_pointers,
    stage_bounds,
    store_rows,
    stream_rows,
    with_columns_of,
)
from .arguments import Operand, Sequences, operand
from .problem import Attention
from .scores import apply_mask, apply_window, dot, dot_transposed, dropout_gains, probabilities, scale_and_cap

_MAX_DQ_COPIES = 8


def backward(
    call: Attention, grad: Array, out: Array, logsumexp: Array, dq: Array, dk: Array, dv: Array,
    dmask: Array | None = None, residual: Array | None = None, dsinks: Array | None = None,
) -> None:  # fmt: skip
    """Fills the gradients, of which `dmask` has the scores' whole shape. `residual` is `forward`'s."""
    (batch, heads, rows, _), (m, n) = call.q.shape, call.lengths
    require(grad and grad.shape == out.shape == call.out_shape)
    require(grad.dtype == out.dtype == call.q.dtype)
    require(logsumexp.shape == (batch, heads, rows) and logsumexp.dtype == call.acc_dtype)
    deltas = _accumulator_like(call, logsumexp)
    call.zero_unused_rows(dq, dk, dv, dsinks and deltas)
    shared = call.arguments() | {
        "grad": operand(grad),
        "logsumexp": operand(logsumexp),
        "residual": operand(residual),
        "deltas": operand(deltas),
    }
    key_config, key_tiles = call.configure("attention_key_gradients", m, streamed=(call.q, grad))
    is_single_pass = bool(key_tiles.programs)

    config, tiles = call.configure("attention_query_gradients", m, streamed=(call.k, call.v))
    launch(
        query_gradients, batch * heads * cdiv(m, config.BLOCK_M), None if is_single_pass else operand(dq),
        operand(out), **shared, CFG=config, **tiles.launch_options,
    )  # fmt: skip

    if dsinks:
        _sum_sink_gradients(call, dsinks, deltas, logsumexp, residual)

    key_heads, splits, dq_copies = batch * call.k.shape[1], cdiv(n, key_config.BLOCK_N), None
    if is_single_pass:
        most_copies = 1 if call.is_packed else _MAX_DQ_COPIES
        splits = maximum(1, minimum(splits, key_tiles.programs // max(key_heads, 1), most_copies))
        dq_copies = dq if splits == 1 and dq.dtype == call.acc_dtype else _accumulator_like(call, dq, splits)
        fill(_without_repeats(call, dq_copies), 0)
    if dmask and (call.before, call.after) != (None, None):  # Tiles outside the window are not visited.
        fill(dmask, 0)
    launch(
        key_gradients, key_heads * splits, *map(operand, (dk, dv, dq_copies, dmask)), splits, **shared,
        ONE_HEAD=call.group == 1 and not is_single_pass, CFG=key_config, **key_tiles.launch_options,
    )  # fmt: skip
    if dq_copies and dq_copies is not dq:
        if splits > 1:
            dq_copies = plan_op("sum.dim_IntList", dq_copies.unflatten(0, (batch, splits)), [1])
        copy(_without_repeats(call, dq), _without_repeats(call, dq_copies))


def _sum_sink_gradients(
    call: Attention, dsinks: Array, deltas: Array, logsumexp: Array, residual: Array | None
) -> None:
    assert call.sinks
    deltas, logsumexp = _without_repeats(call, deltas), _without_repeats(call, logsumexp)
    shares = empty(deltas.shape, call.acc_dtype)
    elementwise(_sink_gradient, shares, call.sinks.unsqueeze(1), deltas, logsumexp, residual or 0.0)
    copy(dsinks, plan_op("sum.dim_IntList", shares, [1] if call.is_packed else [0, 2]))


@triton.jit
def _sink_gradient(sink, delta, logsumexp, residual):
    """As for any score, with a value of zero. A row of no packed sequence has no real logsumexp."""
    return tl.where(delta == 0, 0, -delta * tl.exp(sink - logsumexp - residual))


def _without_repeats(call: Attention, array: Array) -> Array:
    """With packed sequences, every batch entry is the same memory."""
    return array.select(0) if call.is_packed else array


def _accumulator_like(call: Attention, array: Array, copies: int = 1) -> Array:
    batch, *rest = array.shape
    memory = empty((1 if call.is_packed else batch * copies, *rest), call.acc_dtype)
    return memory.expand((batch * copies, *rest))


@triton.jit
def _load_row_values(x, origin, rows, valid):
    return tl.load(row_pointers(Operand(*x), origin, rows), valid, 0)


@triton.jit
def query_gradients(
    dq, out, grad, logsumexp, residual, deltas, q, k, v, mask, batches, heads, group, queries, keys, before,
    after, scale, softcap, dropout, CFG: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Also stores each row's delta, the product of its output and that output's gradient."""
    q, k, v = Operand(*q), Operand(*k), Operand(*v)
    blocks = tl.cdiv(Sequences(*queries).max_length, CFG.BLOCK_M)
    matrix, rank = assign_program(blocks, batches * heads, CFG, INDEX)
    batch, head, first = matrix // heads, matrix % heads, (blocks - 1 - rank) * CFG.BLOCK_M
    q_first, m = locate_sequence(queries, batch)
    origin, rows = Origin(batch, head, q_first), first + tl.arange(0, CFG.BLOCK_M)
    in_rows = rows < m
    d_out = load_rows(Operand(*grad), origin, rows, in_rows, CFG.BLOCK_DV, CFG)
    output = load_rows(Operand(*out), origin, rows, in_rows, CFG.BLOCK_DV, CFG)
    if dq is None:
        # A matrix product sums in the order that `d_weights` does, so in a row with a single weight the
        # two cancel exactly.
        is_diagonal = rows[:, None] == rows[None, :]
        delta = tl.sum(tl.where(is_diagonal, dot_transposed(d_out, output, CFG), 0), 1)
    else:
        delta = tl.sum(d_out.to(CFG.ACC_DTYPE) * output.to(CFG.ACC_DTYPE), 1)
    tl.store(row_pointers(Operand(*deltas), origin, rows), delta, in_rows)

    if dq is not None:
        k_first, n = locate_sequence(keys, batch)
        k_origin, shift = Origin(batch, head // group, k_first), n - m if CFG.ALIGN_END else 0
        low, high = first + shift, tl.minimum(first + CFG.BLOCK_M, m) - 1 + shift
        bounds = stage_bounds(low, high, before, after, tl.where(first < m, n, 0), CFG.BLOCK_N, CFG)
        query = load_rows(q, origin, rows, in_rows, CFG.BLOCK_D, CFG)
        row_lse = _load_row_values(logsumexp, origin, rows, in_rows)[:, None]
        row_residual = (
            None if residual is None else _load_row_values(residual, origin, rows, in_rows)[:, None]
        )
        k_descriptor = make_descriptor(k, k_origin, n, CFG.BLOCK_N, CFG.BLOCK_D, CFG)
        v_descriptor = make_descriptor(v, k_origin, n, CFG.BLOCK_N, CFG.BLOCK_DV, CFG)
        d_query = tl.full((CFG.BLOCK_M, CFG.BLOCK_D), 0, CFG.ACC_DTYPE)
        for stage in tl.static_range(first_stage(before is None, CFG), 3):
            for start in range(bounds[stage], bounds[stage + 1], CFG.BLOCK_N):
                columns = start + tl.arange(0, CFG.BLOCK_N)
                in_columns = below(columns, n, stage != 1)
                key = stream_rows(k, k_descriptor, k_origin, start, columns, in_columns, CFG.BLOCK_D, CFG)
                value = stream_rows(v, v_descriptor, k_origin, start, columns, in_columns, CFG.BLOCK_DV, CFG)
                scores, cap_slope = scale_and_cap(dot_transposed(query, key, CFG), scale, softcap, CFG)
                d_weights = dot_transposed(d_out, value, CFG)
                in_tile = in_rows[:, None] & in_columns[None, :]
                scores = apply_mask(scores, mask, batch, head, rows[:, None], columns[None, :], in_tile)
                if stage != 1:
                    scores = apply_window(scores, rows[:, None] + shift, columns[None, :], n, before, after)
                if dropout is not None:
                    d_weights *= dropout_gains(dropout, matrix, rows, start, CFG)
                softmax = probabilities(scores, row_lse, row_residual, scale, CFG)
                d_scores = softmax * (d_weights - delta[:, None])
                d_query = dot(d_scores if softcap is None else d_scores * cap_slope, key, d_query, CFG)
        store_rows(Operand(*dq), origin, rows, in_rows, d_query * scale, CFG)


@triton.jit
def key_gradients(
    dk, dv, dq_copies, dmask, splits, grad, logsumexp, residual, deltas, q, k, v, mask, batches, heads, group,
    queries, keys, before, after, scale, softcap, dropout, ONE_HEAD: tl.constexpr, CFG: tl.constexpr,
    INDEX: tl.constexpr,
):  # fmt: skip
    """Tiles lie keys by queries. A program takes every `splits`th block of keys."""
    q, v = Operand(*q), Operand(*v)
    k, grad, key_heads = with_columns_of(Operand(*k), q), with_columns_of(Operand(*grad), v), heads // group
    matrix, split = assign_program(splits, batches * key_heads, CFG, INDEX)
    batch, key_head = matrix // key_heads, matrix % key_heads
    q_first, m = locate_sequence(queries, batch)
    k_first, n = locate_sequence(keys, batch)
    k_origin, shift = Origin(batch, key_head, k_first), n - m if CFG.ALIGN_END else 0

    # A loop with the constant count 1 is compiled away, which saves a GPU many registers.
    for block in range(1 if dq_copies is None else tl.cdiv(n - split * CFG.BLOCK_N, splits * CFG.BLOCK_N)):
        first = (split + block * splits) * CFG.BLOCK_N
        columns = first + tl.arange(0, CFG.BLOCK_N)
        in_columns = columns < n
        key = load_rows(k, k_origin, columns, in_columns, CFG.BLOCK_D, CFG)
        value = load_rows(v, k_origin, columns, in_columns, CFG.BLOCK_DV, CFG)
        low, high = first - shift, first + CFG.BLOCK_N - 1 - shift
        bounds = stage_bounds(low, high, after, before, tl.where(first < n, m, 0), CFG.BLOCK_M, CFG)
        if dq_copies is not None:  # Keys past the end must be masked, or they would reach the queries.
            begin, unmasked_begin, unmasked_end, end = bounds
            unmasked_end = tl.where(first + CFG.BLOCK_N > n, unmasked_begin, unmasked_end)
            bounds = begin, unmasked_begin, unmasked_end, end
        d_key = tl.full((CFG.BLOCK_N, CFG.BLOCK_D), 0, CFG.ACC_DTYPE)
        d_value = tl.full((CFG.BLOCK_N, CFG.BLOCK_DV), 0, CFG.ACC_DTYPE)
        for member in range(1 if ONE_HEAD else group):
            head = key_head * group + member
            origin = Origin(batch, head, q_first)
            q_descriptor = make_descriptor(q, origin, m, CFG.BLOCK_M, CFG.BLOCK_D, CFG)
            grad_descriptor = make_descriptor(grad, origin, m, CFG.BLOCK_M, CFG.BLOCK_DV, CFG)
            for stage in tl.static_range(first_stage(after is None, CFG), 3):
                for start in range(bounds[stage], bounds[stage + 1], CFG.BLOCK_M):
                    rows = start + tl.arange(0, CFG.BLOCK_M)
                    in_rows = below(rows, m, stage != 1)
                    query = stream_rows(q, q_descriptor, origin, start, rows, in_rows, CFG.BLOCK_D, CFG)
                    d_out = stream_rows(
                        grad, grad_descriptor, origin, start, rows, in_rows, CFG.BLOCK_DV, CFG
                    )
                    row_lse = _load_row_values(logsumexp, origin, rows, in_rows)[None, :]
                    row_residual = (
                        None
                        if residual is None
                        else _load_row_values(residual, origin, rows, in_rows)[None, :]
                    )
                    delta = _load_row_values(deltas, origin, rows, in_rows)

                    scores, cap_slope = scale_and_cap(dot_transposed(key, query, CFG), scale, softcap, CFG)
                    d_weights = dot_transposed(value, d_out, CFG)
                    in_tile = in_columns[:, None] & in_rows[None, :]
                    scores = apply_mask(scores, mask, batch, head, rows[None, :], columns[:, None], in_tile)
                    if stage != 1:
                        scores = apply_window(
                            scores, rows[None, :] + shift, columns[:, None], n, before, after
                        )
                    softmax = probabilities(scores, row_lse, row_residual, scale, CFG)
                    weights = softmax
                    if dropout is not None:
                        gains = tl.trans(dropout_gains(dropout, batch * heads + head, rows, first, CFG))
                        weights, d_weights = weights * gains, d_weights * gains
                    d_value = dot(weights, d_out, d_value, CFG)

                    d_scores = softmax * (d_weights - delta[None, :])
                    if dmask is not None:
                        _store_transposed(Operand(*dmask), origin, rows, columns, d_scores, in_tile)
                    if softcap is not None:
                        d_scores *= cap_slope
                    d_key = dot(d_scores, query, d_key, CFG)
                    if dq_copies is not None:
                        own_copy = Origin(batch * splits + split, head, q_first)
                        d_query = dot(tl.trans(d_scores), key, None, CFG) * scale
                        so_far = load_rows(Operand(*dq_copies), own_copy, rows, in_rows, CFG.BLOCK_D, CFG)
                        store_rows(Operand(*dq_copies), own_copy, rows, in_rows, so_far + d_query, CFG)
        store_rows(Operand(*dk), k_origin, columns, in_columns, d_key * scale, CFG)
        store_rows(Operand(*dv), k_origin, columns, in_columns, d_value, CFG)


@triton.jit
def _store_transposed(x, origin, rows, columns, tile, valid):
    pointers = row_pointers(x, origin, rows)[None, :] + columns[:, None] * x.column_stride
    tl.store(pointers, tile.to(x.ptr.dtype.element_ty), valid)
