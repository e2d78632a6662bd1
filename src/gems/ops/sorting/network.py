"""A bitonic network for integers. It compiles sooner than `tl.sort`, and is shorter for 32 bits.

A block holds independent sequences of `1 << LEVELS` words, one after another. On a GPU, each thread
should hold `OWN` neighbouring words, since those are compared most often.
"""

import triton
import triton.language as tl

_WARP = tl.constexpr(32)


@triton.jit
def transpose_each(words, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr = 1):
    """Transposes each matrix of `DEPTH` words an entry. That renumbers words: no thread parts with one."""
    matrices = words.reshape(words.numel // (HEIGHT * WIDTH * DEPTH), HEIGHT, WIDTH, DEPTH)
    return matrices.permute(0, 2, 1, 3).reshape(words.shape)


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
def merge_bitonic(words, LEVELS: tl.constexpr, OWN: tl.constexpr = 1):
    """Sorts sequences that rise and then fall."""
    for level in tl.static_range(LEVELS - 1, -1, -1):
        if OWN > 1 and 1 << level >= _WARP * OWN:
            # Warps meet in shared memory, where words that lie `OWN` apart would all wait for one bank.
            words = transpose_each(_exchange(transpose_each(words, _WARP, OWN), 1 << level), OWN, _WARP)
        else:
            words = _exchange(words, 1 << level)
    return words


@triton.jit
def sort_bitonic(words, LEVELS: tl.constexpr, OWN: tl.constexpr):
    """Every other stretch must fall: it is complemented while it is sorted."""
    lane = tl.reshape(tl.arange(0, words.numel), words.shape)
    for level in tl.static_range(1, LEVELS):
        flip = -((lane >> level) & 1).to(words.dtype)
        words = merge_bitonic(words ^ flip, level, OWN) ^ flip
    return merge_bitonic(words, LEVELS, OWN)
