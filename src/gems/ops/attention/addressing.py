"""For use inside kernels: which tiles a program visits, and how it loads and stores them."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .arguments import Operand, PageTable, Sequences


class Origin(NamedTuple):
    """Where one head's matrix starts in an operand."""

    batch: Any
    head: Any
    row: Any


@triton.jit
def assign_program(blocks, matrices, CFG: tl.constexpr, INDEX: tl.constexpr):
    """This program's matrix, and its rank among that matrix's `blocks` programs. Low ranks start first.

    `GROUP` matrices take turns, so that they are in the cache together.
    """
    program = tl.program_id(0).to(INDEX)
    first_matrix = program // (CFG.GROUP * blocks) * CFG.GROUP
    within_group = program - first_matrix * blocks
    group_size = tl.minimum(matrices - first_matrix, CFG.GROUP)
    return first_matrix + within_group % group_size, within_group // group_size


@triton.jit
def locate_sequence(sequences, batch):
    """The first row and the length of a batch entry. An invalid one has length 0."""
    sequences = Sequences(*sequences)
    first, length = 0, sequences.max_length
    if sequences.starts_ptr is not None:
        first = tl.load(sequences.starts_ptr + batch)
        end = tl.load(sequences.starts_ptr + batch + 1)
        is_valid = (first >= 0) & (first <= end) & (end <= sequences.rows) & (end - first <= length)
        tl.device_assert(is_valid, "sequence out of range")
        length = tl.where(is_valid, end - first, 0).to(length.dtype)
    if sequences.lengths_ptr is not None:
        used = tl.load(sequences.lengths_ptr + batch)
        is_inside = (used >= 0) & (used <= length)
        tl.device_assert(is_inside, "length out of range")
        length = tl.where(is_inside, used, 0).to(length.dtype)
    return first, length


@triton.jit
def stage_bounds(low, high, back, ahead, length, BLOCK: tl.constexpr, CFG: tl.constexpr):
    """The four bounds of the three stages of an inner loop, which visits what positions `low` to `high` see.

    Each position sees from `back` before itself to `ahead` after. Stage 1 has the blocks that all of them
    see whole, and needs no mask; stages 0 and 2 have the edges. Without `PEEL`, stage 2 has everything.
    """
    begin, unmasked_begin, unmasked_end, end = length * 0, length * 0, length, length
    if back is not None:
        begin = tl.maximum(low - back, 0) // BLOCK * BLOCK
        unmasked_begin = tl.cdiv(tl.maximum(high - back, 0), BLOCK) * BLOCK
    if ahead is not None:
        unmasked_end = tl.minimum(tl.maximum(low + ahead + 1, 0), length)
        end = tl.minimum(high + ahead + 1, length)
    end = tl.maximum(end, begin)
    unmasked_begin = tl.minimum(unmasked_begin, end)
    unmasked_end = tl.maximum(unmasked_end // BLOCK * BLOCK, unmasked_begin)
    return (begin, unmasked_begin, unmasked_end, end) if CFG.PEEL else (begin, begin, begin, end)


@triton.constexpr_function
def first_stage(sees_all_behind, CFG):
    """The stages before it are always empty, and are not compiled."""
    return int(sees_all_behind) if CFG.PEEL else 2


@triton.jit
def below(indices, length, MAY_EXCEED: tl.constexpr):
    return indices < length if MAY_EXCEED else tl.full(indices.shape, True, tl.int1)


@triton.jit
def with_columns_of(x, other):
    """`x` has as many columns as `other`. The CPU back end skips the padding in their product only if
    the very same scalar masks both."""
    return Operand(x.ptr, x.batch_stride, x.head_stride, x.row_stride, x.column_stride, other.columns)


@triton.jit
def row_pointers(x, origin, rows):
    start = origin.batch * x.batch_stride + origin.head * x.head_stride + origin.row * x.row_stride
    return x.ptr + start + rows * x.row_stride


@triton.jit
def _tile(x, origin, rows, valid, WIDTH: tl.constexpr, CFG: tl.constexpr):
    columns = tl.arange(0, WIDTH)[None, :]
    pointers = row_pointers(x, origin, rows)[:, None] + columns * x.column_stride
    return pointers, valid[:, None] & below(columns, x.columns, CFG.HEAD_IS_PADDED)


@triton.jit
def load_rows(x, origin, rows, valid, WIDTH: tl.constexpr, CFG: tl.constexpr):
    pointers, mask = _tile(x, origin, rows, valid, WIDTH, CFG)
    return tl.load(pointers, mask, 0).to(CFG.DOT_DTYPE)


@triton.jit
def store_rows(x, origin, rows, valid, tile, CFG: tl.constexpr):
    pointers, mask = _tile(x, origin, rows, valid, tile.shape[1], CFG)
    tl.store(pointers, tile.to(x.ptr.dtype.element_ty), mask)


@triton.jit
def make_descriptor(x, origin, length, BLOCK: tl.constexpr, WIDTH: tl.constexpr, CFG: tl.constexpr):
    """What `stream_rows` needs, made once before a loop."""
    if CFG.USE_TMA:
        shape = [length.to(tl.int32), x.columns.to(tl.int32)]
        return tl.make_tensor_descriptor(row_pointers(x, origin, 0), shape, [x.row_stride, 1], [BLOCK, WIDTH])
    else:
        return 0


@triton.jit
def stream_rows(x, descriptor, origin, start, rows, valid, WIDTH: tl.constexpr, CFG: tl.constexpr):
    """`load_rows`, for rows that count up from `start`."""
    if CFG.USE_TMA:
        return descriptor.load([start.to(tl.int32), 0]).to(CFG.DOT_DTYPE)
    else:
        return load_rows(x, origin, rows, valid, WIDTH, CFG)


@triton.jit
def look_up_pages(table, batch, tokens, valid, CFG: tl.constexpr):
    """The page of each token, and whether it may be read. Only the entries of `valid` tokens are read."""
    table = PageTable(*table)
    entries = table.ptr + batch * table.batch_stride + tokens // CFG.PAGE_SIZE * table.entry_stride
    page = tl.load(entries, valid, 0)
    exists = (page >= 0) & (page < table.pages)
    tl.device_assert(exists | ~valid, "page out of range")
    return page, valid & exists
