"""The forward pass: flash attention's online softmax.

A program owns a block of queries and loops over the blocks of keys that they see. It carries each row's
largest score, its sum of weights and its unnormalised output, and rescales the last two when the first grows.

With few queries, the heads that share keys are packed into one block's rows. With few programs, the keys
are split among more of them, and a second kernel merges the results.

A row's logsumexp is `row_max + log(row_sum)`. Under a mask such as -1e9, rounding drops the second term,
and with it the normalisation. What is dropped is the residual: whoever needs exact weights stores that too.
"""

import math
from dataclasses import replace

import triton
import triton.language as tl

from ...language.blocks import unravel
from ...meta.array import Array
from ...meta.shapes import cdiv
from ...meta.symbolic import minimum
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.copying import contiguous
from .addressing import (
    Origin,
    assign_program,
    below,
    first_stage,
    load_rows,
    locate_sequence,
    look_up_pages,
    make_descriptor,
    row_pointers,
    stage_bounds,
    store_rows,
    stream_rows,
    with_columns_of,
)
from .arguments import Operand, PageTable, Sequences, operand
from .problem import Attention
from .scores import (
    LOG2_E,
    apply_mask,
    apply_window,
    dot,
    dot_transposed,
    dropout_gains,
    scale_and_cap,
    unnormalized_weights,
)
from .tracing import Trace, write_trace

_FEW_QUERIES = 32
_MAX_SPLITS = 32


def forward(
    call: Attention, out: Array, logsumexp: Array | None, residual: Array | None = None, *,
    empty_logsumexp: float = 0.0, trace: Trace | None = None,
) -> None:  # fmt: skip
    """A query that sees no key gets zeros, and `empty_logsumexp`."""
    (batch, heads, _, head_size), (m, n) = out.shape, call.lengths
    packed_heads = call.group if m <= _FEW_QUERIES else 1
    table = "latent_attention" if call.rotary else "attention"
    config, tiles = call.configure(table, m * packed_heads, streamed=(call.k, call.v))
    if trace:
        config = replace(config, BLOCK_M=trace.block_m, BLOCK_N=trace.block_n)
    call.zero_unused_rows(out, logsumexp, residual)
    if not (grid := batch * heads // packed_heads * cdiv(m * packed_heads, config.BLOCK_M)):
        return
    splits = (
        1 if call.is_packed or trace else minimum(tiles.programs // grid, n // tiles.min_keys, _MAX_SPLITS)
    )
    results = [operand(each) for each in (out, logsumexp, residual)]
    arguments = call.arguments() | tiles.launch_options | {
        "page_table": call.pages and _page_table(call.pages, call.k),
        "sinks": call.sinks and contiguous(call.sinks),
        "q_rotary": call.rotary and operand(call.rotary.q),
        "k_rotary": call.rotary and operand(call.rotary.k),
        "packed_heads": packed_heads if packed_heads > 1 else None,
        "trace": trace and (trace.values, *trace.values.strides),
        "CFG": config,
    }  # fmt: skip
    if splits <= 1:
        launch(attend, grid, *results, empty_logsumexp, splits=None, **arguments)
        return
    rows = (batch * splits, heads, m)
    partial = [operand(empty(shape, call.acc_dtype)) for shape in ((*rows, head_size), rows, rows)]
    launch(attend, grid * splits, *partial, -math.inf, splits=splits, **arguments)
    launch(
        merge_splits, batch * heads * m, *results, empty_logsumexp, *partial, heads, m, splits, _MAX_SPLITS,
        config.BLOCK_DV,
    )  # fmt: skip


def _page_table(table: Array, cache: Array) -> PageTable:
    batch_stride, entry_stride = table.strides
    return PageTable(table, batch_stride, entry_stride, pages=cache.shape[0])


@triton.jit
def attend(
    out, logsumexp, residual, empty_logsumexp, q, k, v, mask, batches, heads, group, queries, keys, before,
    after, scale, softcap, dropout, page_table, sinks, q_rotary, k_rotary, packed_heads, splits, trace,
    CFG: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    out, q, v = Operand(*out), Operand(*q), Operand(*v)
    k = with_columns_of(Operand(*k), q)
    block_heads = 1 if packed_heads is None else packed_heads
    split_count = 1 if splits is None else splits
    blocks = tl.cdiv(Sequences(*queries).max_length * block_heads, CFG.BLOCK_M)
    matrix, rank = assign_program(blocks, batches * split_count * (heads // block_heads), CFG, INDEX)
    batch, split, head = unravel(matrix, (1, split_count, heads // block_heads))
    block = blocks - 1 - rank  # Under a causal mask the last block takes longest.
    q_first, m = locate_sequence(queries, batch)
    k_first, n = locate_sequence(keys, batch)
    k_origin = Origin(batch, head * block_heads // group, k_first)

    first = block * CFG.BLOCK_M
    rows = first + tl.arange(0, CFG.BLOCK_M)
    in_rows = rows < m * block_heads
    if packed_heads is None:
        row_head = head
    else:
        rows, head = rows // packed_heads, head * packed_heads + rows % packed_heads
        row_head = head[:, None]
    shift = n - m if CFG.ALIGN_END else 0  # From a query's row to its position among the keys.
    low = first // block_heads + shift
    high = tl.minimum((first + CFG.BLOCK_M - 1) // block_heads, m - 1) + shift
    bounds = stage_bounds(low, high, before, after, tl.where(first < m * block_heads, n, 0), CFG.BLOCK_N, CFG)
    if splits is not None:
        bounds = _bounds_of_split(bounds, split, splits, CFG.BLOCK_N)

    q_origin = Origin(batch, head, q_first)
    query = load_rows(q, q_origin, rows, in_rows, CFG.BLOCK_D, CFG)
    if q_rotary is not None:
        query_rotary = load_rows(Operand(*q_rotary), q_origin, rows, in_rows, CFG.BLOCK_R, CFG)
    k_descriptor = make_descriptor(k, k_origin, n, CFG.BLOCK_N, CFG.BLOCK_D, CFG)
    v_descriptor = make_descriptor(v, k_origin, n, CFG.BLOCK_N, CFG.BLOCK_DV, CFG)
    to_log2 = tl.full((), LOG2_E, CFG.ACC_DTYPE) if CFG.PRESCALED else scale * LOG2_E
    row_max = tl.full((CFG.BLOCK_M,), -float("inf"), CFG.ACC_DTYPE)
    row_sum = tl.full((CFG.BLOCK_M,), 0, CFG.ACC_DTYPE)
    acc = tl.full((CFG.BLOCK_M, CFG.BLOCK_DV), 0, CFG.ACC_DTYPE)
    for stage in tl.static_range(first_stage(before is None, CFG), 3):
        for start in range(bounds[stage], bounds[stage + 1], CFG.BLOCK_N):
            columns = start + tl.arange(0, CFG.BLOCK_N)
            in_columns = below(columns, n, stage != 1)
            if page_table is None:
                origin, slots = k_origin, columns
            else:
                if before is not None and stage != 1:  # The pages behind the window may have been recycled.
                    in_columns &= columns >= low - before
                page, in_columns = look_up_pages(page_table, batch, columns, in_columns, CFG)
                origin, slots = Origin(page, k_origin.head, 0), columns % CFG.PAGE_SIZE
            key = stream_rows(k, k_descriptor, origin, start, slots, in_columns, CFG.BLOCK_D, CFG)
            products = dot_transposed(query, key, CFG)
            if k_rotary is not None:
                key_rotary = load_rows(Operand(*k_rotary), origin, slots, in_columns, CFG.BLOCK_R, CFG)
                products += dot_transposed(query_rotary, key_rotary, CFG)
            scores, _ = scale_and_cap(products, scale, softcap, CFG)
            in_tile = in_rows[:, None] & in_columns[None, :]
            scores = apply_mask(scores, mask, batch, row_head, rows[:, None], columns[None, :], in_tile)
            if stage != 1:
                scores = apply_window(scores, rows[:, None] + shift, columns[None, :], n, before, after)

            new_max = tl.maximum(row_max, tl.max(scores, 1))
            finite_max = tl.where(new_max == -float("inf"), 0, new_max)
            if CFG.FMA:  # Rounded as the weights' exponents are.
                rescale = tl.exp2(row_max * to_log2 - finite_max * to_log2)
            else:
                rescale = tl.exp2((row_max - finite_max) * to_log2)
            weights = unnormalized_weights(scores, finite_max[:, None], to_log2, CFG)
            row_max, row_sum = new_max, tl.sum(weights, 1) + row_sum * rescale
            if dropout is not None:
                weights *= dropout_gains(dropout, batch * heads + row_head, rows, start, CFG)
            rescaled = acc * rescale[:, None]
            if k_rotary is None:
                value = stream_rows(v, v_descriptor, origin, start, slots, in_columns, CFG.BLOCK_DV, CFG)
            else:
                value = key
            acc = dot(weights, value, rescaled, CFG)
            if trace is not None:
                softmax = row_max[:, None] * to_log2, weights, row_sum[:, None]
                quantities = (query, key, products) + softmax + (value, rescaled, acc)
                write_trace(trace, block, start // CFG.BLOCK_N, quantities)

    row_max = row_max if CFG.PRESCALED else row_max * scale
    if sinks is not None:
        sink = tl.where(split == 0, tl.load(sinks + head).to(CFG.ACC_DTYPE), -float("inf"))
        row_max, row_sum, acc = _with_sink(row_max, row_sum, acc, sink)
    out_origin = Origin(batch * split_count + split, head, q_first)
    store_rows(out, out_origin, rows, in_rows, acc * (1 / tl.where(row_sum == 0, 1, row_sum))[:, None], CFG)
    _store_logsumexp(logsumexp, residual, out_origin, rows, in_rows, row_max, row_sum, empty_logsumexp)


@triton.jit
def _with_sink(row_max, row_sum, acc, sink):
    """One more step of the online softmax, for a key whose value is zero."""
    new_max = tl.maximum(row_max, sink)
    finite_max = tl.where(new_max == -float("inf"), 0, new_max)
    rescale = tl.exp(row_max - finite_max)
    return new_max, row_sum * rescale + tl.exp(sink - finite_max), acc * rescale[:, None]


@triton.jit
def _store_logsumexp(logsumexp, residual, origin, rows, valid, row_max, row_sum, empty_logsumexp):
    if logsumexp is not None:
        is_empty = row_sum == 0
        log_sum = tl.log(tl.where(is_empty, 1, row_sum))
        rounded = row_max + log_sum
        pointers = row_pointers(Operand(*logsumexp), origin, rows)
        tl.store(pointers, tl.where(is_empty, empty_logsumexp, rounded), valid)
        if residual is not None:
            pointers = row_pointers(Operand(*residual), origin, rows)
            tl.store(pointers, tl.where(is_empty, 0, (row_max - rounded) + log_sum), valid)


@triton.jit
def _bounds_of_split(bounds, split, splits, BLOCK: tl.constexpr):
    begin, _, _, end = bounds
    length = tl.cdiv(end - begin, splits * BLOCK) * BLOCK
    low = begin + split * length
    return [tl.minimum(tl.maximum(bound, low), low + length) for bound in bounds]


@triton.jit
def merge_splits(
    out, logsumexp, residual, empty_logsumexp, split_outs, split_logsumexps, split_residuals, heads, m,
    splits, MAX_SPLITS: tl.constexpr, BLOCK_DV: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """One row's output is the mean of its splits', weighted by their sums of weights."""
    out = Operand(*out)
    batch, head, row = unravel(tl.program_id(0).to(INDEX), (1, heads, m))
    split, columns = tl.arange(0, MAX_SPLITS), tl.arange(0, BLOCK_DV)
    origins, in_splits, in_columns = (
        Origin(batch * splits + split, head, 0),
        split < splits,
        columns < out.columns,
    )
    logarithms = tl.load(row_pointers(Operand(*split_logsumexps), origins, row), in_splits, -float("inf"))
    residuals = tl.load(row_pointers(Operand(*split_residuals), origins, row), in_splits, 0)
    row_max = tl.max(logarithms)
    weights = tl.exp((logarithms - tl.where(row_max == -float("inf"), 0, row_max)) + residuals)
    row_sum = tl.sum(weights)

    pointers = row_pointers(Operand(*split_outs), origins, row)[:, None] + columns[None, :]
    outs = tl.load(pointers, in_splits[:, None] & in_columns[None, :], 0)
    mean = tl.sum(outs * weights[:, None], 0) / tl.where(row_sum == 0, 1, row_sum)
    origin = Origin(batch, head, 0)
    targets = row_pointers(out, origin, row) + columns * out.column_stride
    tl.store(targets, mean.to(out.ptr.dtype.element_ty), in_columns)
    _store_logsumexp(logsumexp, residual, origin, row, None, row_max, row_sum, empty_logsumexp)
