"""Three ways to make sorted runs of packed keys from the rows of a matrix. The tile table chooses."""

import triton
import triton.language as tl

from .keys import load_packed_key, padded, unpack
from .network import sort_bitonic, transpose_each

RADIX = tl.constexpr(256)  # A digit is a byte.


@triton.jit
def by_network(
    x_ptr, outputs, rows, size, kept, runs, flip,
    PACKED: tl.constexpr, ROWS: tl.constexpr, RUN: tl.constexpr, VECTOR: tl.constexpr, INDEX: tl.constexpr,
    OWN: tl.constexpr = 1,
):  # fmt: skip
    """A bitonic network. Stores the first `kept` of each row: as packed keys, or as values and positions.

    A GPU's thread holds `OWN` keys, which it loads `VECTOR` at a time, interleaved with other threads.
    """
    program = tl.program_id(0).to(INDEX)
    row = (program // runs * ROWS + tl.arange(0, ROWS))[:, None]
    column = (program % runs * RUN + tl.arange(0, RUN))[None, :]
    exists = (row < rows) & (column < size)
    keys = padded(load_packed_key(x_ptr + row * size, column, flip, exists, PACKED), exists)
    if OWN > VECTOR:
        keys = transpose_each(keys, OWN // VECTOR, RUN // OWN, VECTOR)
    keys = sort_bitonic(keys, RUN.value.bit_length() - 1, OWN)

    is_kept = (row < rows) & (column < kept)
    results = (keys,) if len(outputs) == 1 else unpack(keys, row * size, x_ptr, is_kept)
    for k in tl.static_range(len(outputs)):
        tl.store(outputs[k] + (row * kept + column), results[k], is_kept)


@triton.jit
def by_comparing_all(
    x_ptr, keys_ptr, rows, size, flip, ROWS: tl.constexpr, RUN: tl.constexpr, INDEX: tl.constexpr
):
    """A key's rank is the number of smaller ones. For short rows, each of which is one run."""
    first = tl.program_id(0).to(INDEX) * ROWS
    column = tl.arange(0, RUN)
    exists = column < size
    for row in range(first, tl.minimum(first + ROWS, rows)):
        row_ptr = x_ptr + row * size
        keys = load_packed_key(row_ptr, column, flip, exists, keys_ptr.dtype.element_ty)
        ranks = tl.zeros_like(keys)
        for other in range(size):
            ranks += (load_packed_key(row_ptr, other, flip, None, keys.dtype) < keys).to(keys.dtype)
        tl.store(keys_ptr + row * size + ranks, keys, exists)


@triton.jit
def _digit(key, DIGIT: tl.constexpr, DIGITS: tl.constexpr):
    byte = (key >> (key.dtype.primitive_bitwidth // 2 + 8 * DIGIT)) & (RADIX - 1)
    return byte ^ (RADIX // 2) if DIGIT == DIGITS - 1 else byte  # The last one holds the sign.


@triton.jit
def _counting_sort(source_ptr, target_ptr, histograms_ptr, length, DIGIT: tl.constexpr, DIGITS: tl.constexpr):
    """A counting sort by one digit. The histogram becomes each digit's next output position."""
    cursors_ptr = histograms_ptr + DIGIT * RADIX
    counts = tl.load(cursors_ptr + tl.arange(0, RADIX))
    if tl.max(counts) == length:  # As in the upper bytes of small integers.
        for step in range(0, length, RADIX):
            lane = step + tl.arange(0, RADIX)
            tl.store(target_ptr + lane, tl.load(source_ptr + lane, lane < length), lane < length)
    else:
        tl.store(cursors_ptr + tl.arange(0, RADIX), tl.cumsum(counts) - counts)
        for k in range(length):
            key = tl.load(source_ptr + k)
            cursor_ptr = cursors_ptr + _digit(key, DIGIT, DIGITS)
            cursor = tl.load(cursor_ptr)
            tl.store(cursor_ptr, cursor + 1)
            tl.store(target_ptr + cursor, key)


@triton.jit
def by_radix(
    x_ptr, keys_ptr, spare_ptr, histograms_ptr, rows, size, run, runs, rows_each, flip,
    DIGITS: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """An LSD radix sort, one key at a time: only for devices where a program is one thread.

    A program sorts a run in each of `rows_each` rows, and has its own part of `spare` and of the histograms.
    """
    program = tl.program_id(0).to(INDEX)
    histograms_ptr += program * (DIGITS * RADIX)
    first, start = program // runs * rows_each, program % runs * run
    length = tl.minimum(run, size - start)
    spare_ptr += first * size + start
    for row in range(first, tl.minimum(first + rows_each, rows)):
        run_ptr = keys_ptr + (row * size + start)
        for step in range(0, length, BLOCK):
            column = step + tl.arange(0, BLOCK)
            keys = load_packed_key(
                x_ptr + row * size, start + column, flip, column < length, run_ptr.dtype.element_ty
            )
            tl.store(run_ptr + column, keys, column < length)

        tl.store(histograms_ptr + tl.arange(0, DIGITS * RADIX), 0)
        for k in range(length):
            key = tl.load(run_ptr + k)
            for digit in tl.static_range(DIGITS):
                count_ptr = histograms_ptr + digit * RADIX + _digit(key, digit, DIGITS)
                tl.store(count_ptr, tl.load(count_ptr) + 1)
        for digit in tl.static_range(0, DIGITS, 2):
            _counting_sort(run_ptr, spare_ptr, histograms_ptr, length, digit, DIGITS)
            _counting_sort(spare_ptr, run_ptr, histograms_ptr, length, digit + 1, DIGITS)
