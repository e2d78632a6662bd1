"""The forward pass.

A program owns a block of queries and walks over the blocks of keys that they see. It carries each row's
largest score, its sum of weights and its unnormalised output, and shrinks the last two when the first grows.

With few queries, the heads that share keys are folded into one block's rows. With few programs, the keys
are cut into parts, whose results are merged.
"""

import math
from dataclasses import replace

import triton
import triton.language as tl

from ...language.blocks import unravel
from ...meta.array import Array
from ...meta.shapes import cdiv
from ...plan.builder import empty
from ...plan.launch import launch
from .addressing import (
    assignment,
    below,
    describe,
    first_stretch,
    load_rows,
    look_up_pages,
    row_pointers,
    sequence,
    sized_like,
    store_rows,
    stream_rows,
    stretches,
)
from .problem import Attention, operand
from .scores import LOG2_E, banded, capped, dropout_gains, masked, pairwise, product, weights
from .tracing import Trace, note

_FEW_QUERIES = 32
_MOST_PARTS = 32


def forward(
    call: Attention, out: Array, logsumexp: Array | None, unseen: float = 0.0, trace: Trace | None = None
) -> None:
    """A query that sees no key gets zeros, and `unseen` as its logsumexp."""
    (batch, heads, _, size), (m, n) = out.shape, call.lengths
    fold = call.group if m <= _FEW_QUERIES else 1
    form, options = call.configure("attention", m * fold, (call.k, call.v))
    programs, min_keys = options.pop("programs", 1), options.pop("min_keys", 1)
    if trace:
        form, programs = replace(form, BLOCK_M=trace.block_m, BLOCK_N=trace.block_n), 1
    call.clear_unowned(out, logsumexp)
    if not (grid := batch * heads // fold * cdiv(m * fold, form.BLOCK_M)):
        return
    parts = 1 if call.longest else max(1, min(programs // grid, n // min_keys, _MOST_PARTS))
    results = [operand(out), logsumexp and operand(logsumexp), unseen]
    targets = results
    if parts > 1:
        shape = (batch * parts, heads, m)
        targets = [operand(empty((*shape, size), call.total)), operand(empty(shape, call.total)), -math.inf]
    launch(
        attend, grid * parts, *targets, **call.arguments(),
        pages=call.pages and (call.pages, *call.pages.strides, call.k.shape[0]),
        fold=fold if fold > 1 else None, parts=parts if parts > 1 else None,
        trace=trace and operand(trace.values), F=form, **options,
    )  # fmt: skip
    if parts > 1:
        launch(merge, batch * heads * m, *results, *targets[:2], heads, m, parts, _MOST_PARTS, form.BLOCK_E)


@triton.jit
def attend(
    out, logsumexp, unseen, q, k, v, mask, batches, heads, group, queries, keys, before, after, scale,
    softcap, dropout, pages, fold, parts, trace, F: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    k = sized_like(k, q)
    folded = 1 if fold is None else fold
    pieces = 1 if parts is None else parts
    blocks = tl.cdiv(queries[0] * folded, F.BLOCK_M)
    matrix, turn = assignment(blocks, batches * pieces * (heads // folded), F, INDEX)
    batch, part, head = unravel(matrix, (1, pieces, heads // folded))
    block = blocks - 1 - turn  # Under a causal mask the last block takes longest.
    q_first, m = sequence(queries, batch)
    k_first, n = sequence(keys, batch)
    k_place = batch, head * folded // group, k_first

    first = block * F.BLOCK_M
    rows = first + tl.arange(0, F.BLOCK_M)
    in_rows = rows < m * folded
    if fold is None:
        row_head = head
    else:
        rows, head = rows // fold, head * fold + rows % fold
        row_head = head[:, None]
    shift = n - m if F.ALIGN_END else 0
    last = tl.minimum((first + F.BLOCK_M - 1) // folded, m - 1)
    seen = tl.where(first < m * folded, n, 0)
    bounds = stretches(first // folded + shift, last + shift, before, after, seen, F.BLOCK_N, F)
    if parts is not None:
        bounds = _part_of(bounds, part, parts, F.BLOCK_N)

    query = load_rows(q, (batch, head, q_first), rows, in_rows, F.BLOCK_D, F)
    k_descriptor = describe(k, k_place, n, F.BLOCK_N, F.BLOCK_D, F)
    v_descriptor = describe(v, k_place, n, F.BLOCK_N, F.BLOCK_E, F)
    unit = tl.full((), LOG2_E, F.TOTAL) if F.SCALED else scale * LOG2_E
    top = tl.full((F.BLOCK_M,), -float("inf"), F.TOTAL)
    mass = tl.full((F.BLOCK_M,), 0, F.TOTAL)
    total = tl.full((F.BLOCK_M, F.BLOCK_E), 0, F.TOTAL)
    for stretch in tl.static_range(first_stretch(before is None, F), 3):
        for start in range(bounds[stretch], bounds[stretch + 1], F.BLOCK_N):
            columns = start + tl.arange(0, F.BLOCK_N)
            in_columns = below(columns, n, stretch != 1)
            if pages is None:
                place, slots = k_place, columns
            else:
                page, in_columns = look_up_pages(pages, batch, columns, in_columns, F)
                place, slots = (page, k_place[1], 0), columns % F.PAGE
            key = stream_rows(k, k_descriptor, place, start, slots, in_columns, F.BLOCK_D, F)
            products = pairwise(query, key, F)
            scores, _ = capped(products, scale, softcap, F)
            in_tile = in_rows[:, None] & in_columns[None, :]
            scores = masked(scores, mask, batch, row_head, rows[:, None], columns[None, :], in_tile)
            if stretch != 1:
                scores = banded(scores, rows[:, None] + shift, columns[None, :], n, before, after)

            new_top = tl.maximum(top, tl.max(scores, 1))
            finite_top = tl.where(new_top == -float("inf"), 0, new_top)
            shrink = tl.exp2(top * unit - finite_top * unit if F.FMA else (top - finite_top) * unit)
            weight = weights(scores, finite_top[:, None], unit, F)
            top, mass = new_top, tl.sum(weight, 1) + mass * shrink
            if dropout is not None:
                weight *= dropout_gains(dropout, batch * heads + row_head, rows, start, F)
            rescaled = total * shrink[:, None]
            value = stream_rows(v, v_descriptor, place, start, slots, in_columns, F.BLOCK_E, F)
            total = product(weight, value, rescaled, F)
            if trace is not None:
                softmax = top[:, None] * unit, weight, mass[:, None]
                note(
                    trace,
                    block,
                    start // F.BLOCK_N,
                    (query, key, products) + softmax + (value, rescaled, total),
                )

    out_place = batch * pieces + part, head, q_first
    divisor = tl.where(mass == 0, 1, mass)
    store_rows(out, out_place, rows, in_rows, total * (1 / divisor)[:, None], F)
    if logsumexp is not None:
        logarithm = (top if F.SCALED else top * scale) + tl.log(divisor)
        tl.store(row_pointers(logsumexp, out_place, rows), tl.where(mass == 0, unseen, logarithm), in_rows)


@triton.jit
def _part_of(bounds, part, parts, BLOCK: tl.constexpr):
    span = tl.cdiv(bounds[3] - bounds[0], parts * BLOCK) * BLOCK
    low = bounds[0] + part * span
    return [tl.minimum(tl.maximum(bound, low), low + span) for bound in bounds]


@triton.jit
def merge(
    out, logsumexp, unseen, part_outs, part_sums, heads, m, parts,
    PARTS: tl.constexpr, BLOCK_E: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """One row's output is the mean of its parts', weighted by their sums of weights."""
    batch, head, row = unravel(tl.program_id(0).to(INDEX), (1, heads, m))
    part, columns = tl.arange(0, PARTS), tl.arange(0, BLOCK_E)
    places = batch * parts + part, head, 0
    logarithms = tl.load(row_pointers(part_sums, places, row), part < parts, -float("inf"))
    top = tl.max(logarithms)
    share = tl.exp(logarithms - tl.where(top == -float("inf"), 0, top))
    mass = tl.sum(share)
    is_held = (part < parts)[:, None] & (columns < out[5])[None, :]
    outs = tl.load(row_pointers(part_outs, places, row)[:, None] + columns[None, :], is_held, 0)
    mean = tl.sum(outs * share[:, None], 0) / tl.where(mass == 0, 1, mass)
    pointers = row_pointers(out, (batch, head, 0), row) + columns * out[4]
    tl.store(pointers, mean.to(out[0].dtype.element_ty), columns < out[5])
    if logsumexp is not None:
        tl.store(
            row_pointers(logsumexp, (batch, head, 0), row), tl.where(mass == 0, unseen, top + tl.log(mass))
        )
