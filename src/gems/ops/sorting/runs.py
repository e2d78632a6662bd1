"""Three ways to make sorted runs of words from the rows of a matrix. The tile table chooses."""

import triton
import triton.language as tl

from .keys import padded, unpack, word_at
from .network import sort_bitonic, transpose_each

DIGITS = tl.constexpr(256)


@triton.jit
def by_network(
    x_ptr, outputs, rows, size, kept, runs, flip,
    WORD: tl.constexpr, ROWS: tl.constexpr, RUN: tl.constexpr, VECTOR: tl.constexpr, INDEX: tl.constexpr,
    OWN: tl.constexpr = 1,
):  # fmt: skip
    """A bitonic network. Stores the first `kept` of each row: as words, or as values and positions.

    A GPU's thread loads its `OWN` words `VECTOR` at a time, in turn with the others.
    """
    program = tl.program_id(0).to(INDEX)
    row = (program // runs * ROWS + tl.arange(0, ROWS))[:, None]
    column = (program % runs * RUN + tl.arange(0, RUN))[None, :]
    exists = (row < rows) & (column < size)
    words = padded(word_at(x_ptr + row * size, column, flip, exists, WORD), exists)
    if OWN > VECTOR:
        words = transpose_each(words, OWN // VECTOR, RUN // OWN, VECTOR)
    words = sort_bitonic(words, RUN.value.bit_length() - 1, OWN)

    is_kept = (row < rows) & (column < kept)
    results = (words,) if len(outputs) == 1 else unpack(words, row * size, x_ptr, is_kept)
    for k in tl.static_range(len(outputs)):
        tl.store(outputs[k] + (row * kept + column), results[k], is_kept)


@triton.jit
def by_comparing_all(
    x_ptr, words_ptr, rows, size, flip, ROWS: tl.constexpr, RUN: tl.constexpr, INDEX: tl.constexpr
):
    """A word's place is the number of smaller ones. For short rows, each of which is one run."""
    first = tl.program_id(0).to(INDEX) * ROWS
    column = tl.arange(0, RUN)
    exists = column < size
    for row in range(first, tl.minimum(first + ROWS, rows)):
        row_ptr = x_ptr + row * size
        words = word_at(row_ptr, column, flip, exists, words_ptr.dtype.element_ty)
        places = tl.zeros_like(words)
        for other in range(size):
            places += (word_at(row_ptr, other, flip, None, words.dtype) < words).to(words.dtype)
        tl.store(words_ptr + row * size + places, words, exists)


@triton.jit
def _digit(word, PLACE: tl.constexpr, PLACES: tl.constexpr):
    digit = (word >> (word.dtype.primitive_bitwidth // 2 + 8 * PLACE)) & (DIGITS - 1)
    return digit ^ (DIGITS // 2) if PLACE == PLACES - 1 else digit  # The last one holds the sign.


@triton.jit
def _distribute(source_ptr, target_ptr, counts_ptr, length, PLACE: tl.constexpr, PLACES: tl.constexpr):
    """Orders the words by one digit, stably. Each count becomes the place of the next word with its digit."""
    cursors_ptr = counts_ptr + PLACE * DIGITS
    counts = tl.load(cursors_ptr + tl.arange(0, DIGITS))
    if tl.max(counts) == length:  # As in the upper bytes of small integers.
        for step in range(0, length, DIGITS):
            lane = step + tl.arange(0, DIGITS)
            tl.store(target_ptr + lane, tl.load(source_ptr + lane, lane < length), lane < length)
    else:
        tl.store(cursors_ptr + tl.arange(0, DIGITS), tl.cumsum(counts) - counts)
        for k in range(length):
            word = tl.load(source_ptr + k)
            cursor_ptr = cursors_ptr + _digit(word, PLACE, PLACES)
            cursor = tl.load(cursor_ptr)
            tl.store(cursor_ptr, cursor + 1)
            tl.store(target_ptr + cursor, word)


@triton.jit
def by_radix(
    x_ptr, words_ptr, spare_ptr, counts_ptr, rows, size, run, runs, share, flip,
    PLACES: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Byte by byte from the lowest, one word at a time: only for devices where a program is one thread.

    A program sorts a run in each of `share` rows, and has its own stretch of `spare` and `counts`.
    """
    program = tl.program_id(0).to(INDEX)
    spare_ptr += program * run
    counts_ptr += program * (PLACES * DIGITS)
    first, start = program // runs * share, program % runs * run
    length = tl.minimum(run, size - start)
    for row in range(first, tl.minimum(first + share, rows)):
        run_ptr = words_ptr + (row * size + start)
        for step in range(0, length, BLOCK):
            column = step + tl.arange(0, BLOCK)
            words = word_at(
                x_ptr + row * size, start + column, flip, column < length, run_ptr.dtype.element_ty
            )
            tl.store(run_ptr + column, words, column < length)

        tl.store(counts_ptr + tl.arange(0, PLACES * DIGITS), 0)
        for k in range(length):
            word = tl.load(run_ptr + k)
            for place in tl.static_range(PLACES):
                count_ptr = counts_ptr + place * DIGITS + _digit(word, place, PLACES)
                tl.store(count_ptr, tl.load(count_ptr) + 1)
        for place in tl.static_range(0, PLACES, 2):
            _distribute(run_ptr, spare_ptr, counts_ptr, length, place, PLACES)
            _distribute(spare_ptr, run_ptr, counts_ptr, length, place + 1, PLACES)
