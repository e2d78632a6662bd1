"""The backward pass, which computes each tile of probabilities again from the rows' logsumexp.

One kernel owns a block of keys and walks over queries; another owns a block of queries and walks over keys.
No two programs add to one address, so gradients are the same on every run.

Where few programs fill the device, the first kernel does it all, with five matrix products a tile instead of
seven: a program takes many blocks of keys in turn, and adds to a gradient of the queries that is its own.
"""

import triton
import triton.language as tl

from ...dispatch.registry import call as plan_op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.shapes import cdiv
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.copying import copy, fill
from .addressing import (
    assignment,
    below,
    describe,
    first_stretch,
    load_rows,
    row_pointers,
    sequence,
    sized_like,
    store_rows,
    stream_rows,
    stretches,
)
from .problem import Attention, operand
from .scores import banded, capped, dropout_gains, masked, pairwise, probabilities, product

_MOST_PARTS = 8  # Each costs a copy of the queries' gradient.


def backward(
    call: Attention, grad: Array, out: Array, logsumexp: Array, dq: Array, dk: Array, dv: Array,
    dmask: Array | None = None,
) -> None:  # fmt: skip
    """Fills `dq`, `dk`, `dv` and `dmask`, which has the scores' whole shape."""
    (batch, heads, rows, _), (m, n) = call.q.shape, call.lengths
    require(grad and grad.shape == out.shape == call.out_shape)
    require(grad.dtype == out.dtype == call.q.dtype)
    require(logsumexp.shape == (batch, heads, rows) and logsumexp.dtype == call.total)
    call.clear_unowned(dq, dk, dv)
    key_heads = batch * call.k.shape[1]
    shared = call.arguments() | {
        "grad": operand(grad),
        "logsumexp": operand(logsumexp),
        "deltas": operand(_like(call, logsumexp)),
    }
    key_form, key_options = call.configure("attention_key_gradients", m, (call.q, grad))
    programs, parts = key_options.pop("programs", None), cdiv(n, key_form.BLOCK_N)

    form, options = call.configure("attention_query_gradients", m, (call.k, call.v))
    grid = batch * heads * cdiv(m, form.BLOCK_M)
    launch(
        query_gradients, grid, None if programs else operand(dq), operand(out), **shared, F=form, **options
    )

    sums = None
    if programs:
        parts = max(1, min(parts, programs // max(key_heads, 1), 1 if call.longest else _MOST_PARTS))
        sums = dq if parts == 1 and dq.dtype == call.total else _like(call, dq, parts)
        fill(_once(call, sums), 0)
    if dmask and (call.before, call.after) != (None, None):
        fill(dmask, 0)
    launch(
        key_gradients, key_heads * parts, operand(dk), operand(dv), sums and operand(sums),
        dmask and operand(dmask), parts, **shared, ALONE=call.group == 1 and not sums, F=key_form,
        **key_options,
    )  # fmt: skip
    if sums and sums is not dq:
        whole = plan_op("sum.dim_IntList", sums.unflatten(0, (batch, parts)), [1]) if parts > 1 else sums
        copy(_once(call, dq), _once(call, whole))


def _once(call: Attention, array: Array) -> Array:
    """Packed sequences all lie in one batch entry."""
    return array.select(0) if call.longest else array


def _like(call: Attention, array: Array, parts: int = 1) -> Array:
    batch, *rest = array.shape
    return empty((1 if call.longest else batch * parts, *rest), call.total).expand((batch * parts, *rest))


@triton.jit
def query_gradients(
    dq, out, grad, logsumexp, deltas, q, k, v, mask, batches, heads, group, queries, keys, before, after,
    scale, softcap, dropout, F: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Also stores each row's delta, the product of its output and that output's gradient."""
    blocks = tl.cdiv(queries[0], F.BLOCK_M)
    matrix, turn = assignment(blocks, batches * heads, F, INDEX)
    batch, head, first = matrix // heads, matrix % heads, (blocks - 1 - turn) * F.BLOCK_M
    q_first, m = sequence(queries, batch)
    place, rows = (batch, head, q_first), first + tl.arange(0, F.BLOCK_M)
    in_rows = rows < m
    upstream = load_rows(grad, place, rows, in_rows, F.BLOCK_E, F)
    result = load_rows(out, place, rows, in_rows, F.BLOCK_E, F)
    if dq is None:
        # Summed in the order of `d_weight`, which it then cancels exactly in a row with one weight.
        is_diagonal = rows[:, None] == rows[None, :]
        delta = tl.sum(tl.where(is_diagonal, pairwise(upstream, result, F), 0), 1)
    else:
        delta = tl.sum(upstream.to(F.TOTAL) * result.to(F.TOTAL), 1)
    tl.store(row_pointers(deltas, place, rows), delta, in_rows)

    if dq is not None:
        k_first, n = sequence(keys, batch)
        k_place, shift = (batch, head // group, k_first), n - m if F.ALIGN_END else 0
        last = tl.minimum(first + F.BLOCK_M, m) - 1
        bounds = stretches(
            first + shift, last + shift, before, after, tl.where(first < m, n, 0), F.BLOCK_N, F
        )
        query = load_rows(q, place, rows, in_rows, F.BLOCK_D, F)
        logarithm = tl.load(row_pointers(logsumexp, place, rows), in_rows, 0)
        k_descriptor = describe(k, k_place, n, F.BLOCK_N, F.BLOCK_D, F)
        v_descriptor = describe(v, k_place, n, F.BLOCK_N, F.BLOCK_E, F)
        total = tl.full((F.BLOCK_M, F.BLOCK_D), 0, F.TOTAL)
        for stretch in tl.static_range(first_stretch(before is None, F), 3):
            for start in range(bounds[stretch], bounds[stretch + 1], F.BLOCK_N):
                columns = start + tl.arange(0, F.BLOCK_N)
                in_columns = below(columns, n, stretch != 1)
                key = stream_rows(k, k_descriptor, k_place, start, columns, in_columns, F.BLOCK_D, F)
                value = stream_rows(v, v_descriptor, k_place, start, columns, in_columns, F.BLOCK_E, F)
                scores, slope = capped(pairwise(query, key, F), scale, softcap, F)
                d_weight = pairwise(upstream, value, F)
                in_tile = in_rows[:, None] & in_columns[None, :]
                scores = masked(scores, mask, batch, head, rows[:, None], columns[None, :], in_tile)
                if stretch != 1:
                    scores = banded(scores, rows[:, None] + shift, columns[None, :], n, before, after)
                if dropout is not None:
                    d_weight *= dropout_gains(dropout, matrix, rows, start, F)
                d_scores = probabilities(scores, logarithm[:, None], scale, F) * (d_weight - delta[:, None])
                total = product(d_scores if softcap is None else d_scores * slope, key, total, F)
        store_rows(dq, place, rows, in_rows, total * scale, F)


@triton.jit
def key_gradients(
    dk, dv, dq, dmask, parts, grad, logsumexp, deltas, q, k, v, mask, batches, heads, group, queries, keys,
    before, after, scale, softcap, dropout, ALONE: tl.constexpr, F: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Tiles lie keys by queries. A program takes every `parts`th block of keys."""
    k, grad, key_heads = sized_like(k, q), sized_like(grad, v), heads // group
    matrix, part = assignment(parts, batches * key_heads, F, INDEX)
    batch, key_head = matrix // key_heads, matrix % key_heads
    q_first, m = sequence(queries, batch)
    k_first, n = sequence(keys, batch)
    k_place, shift = (batch, key_head, k_first), n - m if F.ALIGN_END else 0

    # Loops of one turn are compiled away, which saves a GPU many registers.
    for turn in range(1 if dq is None else tl.cdiv(n - part * F.BLOCK_N, parts * F.BLOCK_N)):
        first = (part + turn * parts) * F.BLOCK_N
        columns = first + tl.arange(0, F.BLOCK_N)
        in_columns = columns < n
        key = load_rows(k, k_place, columns, in_columns, F.BLOCK_D, F)
        value = load_rows(v, k_place, columns, in_columns, F.BLOCK_E, F)
        seeing = tl.where(first < n, m, 0)
        bounds = stretches(first - shift, first + F.BLOCK_N - 1 - shift, after, before, seeing, F.BLOCK_M, F)
        if dq is not None:  # Keys past the end must be masked, or they would reach the queries.
            bounds = bounds[0], bounds[1], tl.where(first + F.BLOCK_N > n, bounds[1], bounds[2]), bounds[3]
        d_key = tl.full((F.BLOCK_N, F.BLOCK_D), 0, F.TOTAL)
        d_value = tl.full((F.BLOCK_N, F.BLOCK_E), 0, F.TOTAL)
        for member in range(1 if ALONE else group):
            head = key_head * group + member
            place = batch, head, q_first
            q_descriptor = describe(q, place, m, F.BLOCK_M, F.BLOCK_D, F)
            grad_descriptor = describe(grad, place, m, F.BLOCK_M, F.BLOCK_E, F)
            for stretch in tl.static_range(first_stretch(after is None, F), 3):
                for start in range(bounds[stretch], bounds[stretch + 1], F.BLOCK_M):
                    rows = start + tl.arange(0, F.BLOCK_M)
                    in_rows = below(rows, m, stretch != 1)
                    query = stream_rows(q, q_descriptor, place, start, rows, in_rows, F.BLOCK_D, F)
                    upstream = stream_rows(grad, grad_descriptor, place, start, rows, in_rows, F.BLOCK_E, F)
                    logarithm = tl.load(row_pointers(logsumexp, place, rows), in_rows, 0)
                    delta = tl.load(row_pointers(deltas, place, rows), in_rows, 0)

                    scores, slope = capped(pairwise(key, query, F), scale, softcap, F)
                    d_weight = pairwise(value, upstream, F)
                    in_tile = in_columns[:, None] & in_rows[None, :]
                    scores = masked(scores, mask, batch, head, rows[None, :], columns[:, None], in_tile)
                    if stretch != 1:
                        scores = banded(scores, rows[None, :] + shift, columns[:, None], n, before, after)
                    probability = probabilities(scores, logarithm[None, :], scale, F)
                    weight = probability
                    if dropout is not None:
                        gains = tl.trans(dropout_gains(dropout, batch * heads + head, rows, first, F))
                        weight, d_weight = weight * gains, d_weight * gains
                    d_value = product(weight, upstream, d_value, F)

                    d_scores = probability * (d_weight - delta[None, :])
                    if dmask is not None:
                        at = row_pointers(dmask, place, rows)[None, :] + columns[:, None] * dmask[4]
                        tl.store(at, d_scores.to(dmask[0].dtype.element_ty), in_tile)
                    if softcap is not None:
                        d_scores *= slope
                    d_key = product(d_scores, query, d_key, F)
                    if dq is not None:
                        own = batch * parts + part, head, q_first
                        d_query = product(tl.trans(d_scores), key, None, F) * scale
                        so_far = load_rows(dq, own, rows, in_rows, F.BLOCK_D, F)
                        store_rows(dq, own, rows, in_rows, so_far + d_query, F)
        store_rows(dk, k_place, columns, in_columns, d_key * scale, F)
        store_rows(dv, k_place, columns, in_columns, d_value, F)
