"""For use inside kernels: which tiles a program visits, and how it reaches them.

An array is (address, its strides, last size), and a place in it is (batch entry, head, first row).
"""

import triton
import triton.language as tl


@triton.jit
def assignment(blocks, matrices, F: tl.constexpr, INDEX: tl.constexpr):
    """This program's matrix, and its turn among that matrix's blocks. Early turns start first."""
    program = tl.program_id(0).to(INDEX)
    first = program // (F.GROUP * blocks) * F.GROUP
    place, count = program - first * blocks, tl.minimum(matrices - first, F.GROUP)
    return first + place % count, place // count


@triton.jit
def sequence(side, batch):
    """The first row and the length of a batch entry. `side` is (longest, rows, starts, lengths)."""
    first, length = 0, side[0]
    if side[2] is not None:
        first = tl.load(side[2] + batch)
        end = tl.load(side[2] + batch + 1)
        is_valid = (first >= 0) & (first <= end) & (end <= side[1]) & (end - first <= length)
        tl.device_assert(is_valid, "sequence out of range")
        length = tl.where(is_valid, end - first, 0).to(length.dtype)
    if side[3] is not None:
        used = tl.load(side[3] + batch)
        is_inside = (used >= 0) & (used <= length)
        tl.device_assert(is_inside, "length out of range")
        length = tl.where(is_inside, used, 0).to(length.dtype)
    return first, length


@triton.jit
def stretches(low, high, back, ahead, length, BLOCK: tl.constexpr, F: tl.constexpr):
    """Four bounds of the blocks that positions `low` to `high` see, each from `back` to `ahead` of itself.

    Blocks between the middle two bounds are seen whole by all, and need no mask.
    """
    begin, open_begin, open_end, end = length * 0, length * 0, length, length
    if back is not None:
        begin = tl.maximum(low - back, 0) // BLOCK * BLOCK
        open_begin = tl.cdiv(tl.maximum(high - back, 0), BLOCK) * BLOCK
    if ahead is not None:
        open_end = tl.minimum(tl.maximum(low + ahead + 1, 0), length)
        end = tl.minimum(high + ahead + 1, length)
    end = tl.maximum(end, begin)
    open_begin = tl.minimum(open_begin, end)
    open_end = tl.maximum(open_end // BLOCK * BLOCK, open_begin)
    return (begin, open_begin, open_end, end) if F.PEEL else (begin, begin, begin, end)


@triton.constexpr_function
def first_stretch(is_open_behind, F):
    """Those before it are always empty, and are not compiled."""
    return int(is_open_behind) if F.PEEL else 2


@triton.jit
def below(rows, length, EDGE: tl.constexpr):
    return rows < length if EDGE else tl.full(rows.shape, True, tl.int1)


@triton.jit
def sized_like(x, model):
    """A CPU skips the padding in a product of two arrays only if one scalar bounds both."""
    return x[0], x[1], x[2], x[3], x[4], model[5]


@triton.jit
def row_pointers(x, place, rows):
    return x[0] + (place[0] * x[1] + place[1] * x[2] + place[2] * x[3]) + rows * x[3]


@triton.jit
def _tile(x, place, rows, valid, WIDTH: tl.constexpr, F: tl.constexpr):
    columns = tl.arange(0, WIDTH)[None, :]
    pointers = row_pointers(x, place, rows)[:, None] + columns * x[4]
    return pointers, valid[:, None] & below(columns, x[5], F.PADDED)


@triton.jit
def load_rows(x, place, rows, valid, WIDTH: tl.constexpr, F: tl.constexpr):
    pointers, mask = _tile(x, place, rows, valid, WIDTH, F)
    return tl.load(pointers, mask, 0).to(F.OPERAND)


@triton.jit
def store_rows(x, place, rows, valid, tile, F: tl.constexpr):
    pointers, mask = _tile(x, place, rows, valid, tile.shape[1], F)
    tl.store(pointers, tile.to(x[0].dtype.element_ty), mask)


@triton.jit
def describe(x, place, length, BLOCK: tl.constexpr, WIDTH: tl.constexpr, F: tl.constexpr):
    """What `stream_rows` needs, made once before a loop."""
    if F.DESCRIPTORS:
        shape = [length.to(tl.int32), x[5].to(tl.int32)]
        return tl.make_tensor_descriptor(row_pointers(x, place, 0), shape, [x[3], 1], [BLOCK, WIDTH])
    else:
        return 0


@triton.jit
def stream_rows(x, descriptor, place, start, rows, valid, WIDTH: tl.constexpr, F: tl.constexpr):
    """`load_rows`, for rows that count up from `start`."""
    if F.DESCRIPTORS:
        return descriptor.load([start.to(tl.int32), 0]).to(F.OPERAND)
    else:
        return load_rows(x, place, rows, valid, WIDTH, F)


@triton.jit
def look_up_pages(pages, batch, rows, valid, F: tl.constexpr):
    """The page of each row, and whether it may be read. `pages` is (address, two strides, page count)."""
    page = tl.load(pages[0] + batch * pages[1] + rows // F.PAGE * pages[2], valid, 0)
    exists = (page >= 0) & (page < pages[3])
    tl.device_assert(exists | ~valid, "page out of range")
    return page, valid & exists
