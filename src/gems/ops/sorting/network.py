"""A bitonic network for integers. It compiles sooner than `tl.sort`, and is shorter for 32 bits.

A block holds independent sequences of `1 << LEVELS` words, one after another.
"""

import triton
import triton.language as tl


@triton.jit
def _exchange(words, DISTANCE: tl.constexpr):
    """Orders each pair of words that lie `DISTANCE` apart."""
    pairs = tl.reshape(words, (words.numel // (2 * DISTANCE), 2, DISTANCE))
    partners = tl.xor_sum(pairs, 1, keep_dims=True) ^ pairs
    is_first = (tl.arange(0, 2) == 0)[None, :, None]
    if words.dtype == tl.int32:
        pairs = tl.where(is_first, tl.minimum(pairs, partners), tl.maximum(pairs, partners))
    else:  # A minimum of 64 bits is no single instruction.
        pairs = tl.where((pairs < partners) == is_first, pairs, partners)
    return tl.reshape(pairs, words.shape)


@triton.jit
def merge_bitonic(words, LEVELS: tl.constexpr):
    """Sorts sequences that rise and then fall."""
    for level in tl.static_range(LEVELS - 1, -1, -1):
        words = _exchange(words, 1 << level)
    return words


@triton.jit
def sort_bitonic(words, LEVELS: tl.constexpr):
    """Every other stretch must fall: it is complemented while it is sorted."""
    lane = tl.reshape(tl.arange(0, words.numel), words.shape)
    for level in tl.static_range(1, LEVELS):
        flip = -((lane >> level) & 1).to(words.dtype)
        words = merge_bitonic(words ^ flip, level) ^ flip
    return merge_bitonic(words, LEVELS)
