"""Merges sorted runs in pairs. A program finds by bisection which words make up its block of the result."""

import triton
import triton.language as tl

from ...meta.array import Array
from ...meta.shapes import cdiv
from ...plan.builder import empty
from ...plan.launch import launch, tiles
from .keys import padded
from .network import merge_bitonic


@triton.jit
def _share_of_left(left_ptr, left_size, right_ptr, right_size, count):
    """How many of the `count` least words come from the left run."""
    low, high = tl.maximum(count - right_size, 0), tl.minimum(count, left_size)
    while low < high:
        middle = low + (high - low) // 2
        is_taken = tl.load(left_ptr + middle) < tl.load(right_ptr + (count - 1 - middle))
        low, high = tl.where(is_taken, middle + 1, low), tl.where(is_taken, high, middle)
    return low


@triton.jit
def _merge_in_turn(out_ptr, left_ptr, left_size, right_ptr, right_size):
    taken = tl.zeros_like(left_size)
    for k in range(left_size + right_size):
        has_left, has_right = taken < left_size, k - taken < right_size
        left = padded(tl.load(left_ptr + taken, has_left), has_left)
        right = padded(tl.load(right_ptr + (k - taken), has_right), has_right)
        tl.store(out_ptr + k, tl.minimum(left, right))
        taken += (left < right).to(taken.dtype)


@triton.jit
def _merge_at_once(out_ptr, left_ptr, left_size, right_ptr, right_size, BLOCK: tl.constexpr):
    """The left words, padding, and the right words backwards form a bitonic sequence."""
    lane = tl.arange(0, BLOCK)
    is_left, is_right = lane < left_size, BLOCK - 1 - lane < right_size
    left, right = tl.load(left_ptr + lane, is_left), tl.load(right_ptr + (BLOCK - 1 - lane), is_right)
    words = merge_bitonic(tl.where(is_left, left, padded(right, is_right)), BLOCK.value.bit_length() - 1)
    tl.store(out_ptr + lane, words, lane < left_size + right_size)


@triton.jit
def _merge(
    words_ptr, out_ptr, size, run, blocks, AT_ONCE: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr
):
    program = tl.program_id(0).to(INDEX)
    row_start, start = program // blocks * size, program % blocks * BLOCK
    pair = start // run // 2 * 2 * run
    left_size = tl.minimum(run, size - pair)
    right_size = tl.minimum(run, size - pair - left_size)
    left_ptr = words_ptr + (row_start + pair)
    right_ptr = left_ptr + left_size

    before, count = start - pair, tl.minimum(BLOCK, size - start)
    skipped = _share_of_left(left_ptr, left_size, right_ptr, right_size, before)
    taken = _share_of_left(left_ptr, left_size, right_ptr, right_size, before + count) - skipped
    out_ptr += row_start + start
    left_ptr += skipped
    right_ptr += before - skipped
    if AT_ONCE:
        _merge_at_once(out_ptr, left_ptr, taken, right_ptr, count - taken, BLOCK)
    else:
        _merge_in_turn(out_ptr, left_ptr, taken, right_ptr, count - taken)


def merge_runs(words: Array, run: int) -> Array:
    """Sorts rows that consist of sorted runs. `words` is overwritten."""
    rows, size = words.shape
    if run >= size:
        return words
    config, spare = tiles("merge"), empty(words.shape, words.dtype)
    config["BLOCK"] = min(config["BLOCK"], run)  # A block lies within one pair.
    blocks = cdiv(size, config["BLOCK"])
    while run < size:
        launch(_merge, rows * blocks, words, spare, size, run, blocks, **config)
        words, spare, run = spare, words, 2 * run
    return words
