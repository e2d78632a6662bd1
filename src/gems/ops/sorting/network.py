"""A bitonic network for integers. It compiles sooner than `tl.sort`, and is shorter for 32 bits.

The network is from Batcher's "Sorting networks and their applications" (1968). A block holds independent
sequences of `1 << LEVELS` keys, one after another. On a GPU, each thread should hold `OWN` neighbouring keys,
since those are compared most often.
"""

import triton
import triton.language as tl

_WARP = tl.constexpr(32)


@triton.jit
def transpose_each(keys, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr = 1):
    """Transposes matrices whose entries are `DEPTH` keys. On a GPU no key moves to another thread."""
    matrices = keys.reshape(keys.numel // (HEIGHT * WIDTH * DEPTH), HEIGHT, WIDTH, DEPTH)
    return matrices.permute(0, 2, 1, 3).reshape(keys.shape)


@triton.jit
def _exchange(keys, DISTANCE: tl.constexpr):
    """Orders each pair of keys that lie `DISTANCE` apart."""
    pairs = tl.reshape(keys, (keys.numel // (2 * DISTANCE), 2, DISTANCE))
    partners = tl.xor_sum(pairs, 1, keep_dims=True) ^ pairs
    is_first = (tl.arange(0, 2) == 0)[None, :, None]
    if keys.dtype == tl.int32:
        pairs = tl.where(is_first, tl.minimum(pairs, partners), tl.maximum(pairs, partners))
    else:  # A 64-bit minimum takes several instructions.
        pairs = tl.where((pairs < partners) == is_first, pairs, partners)
    return tl.reshape(pairs, keys.shape)


@triton.jit
def merge_bitonic(keys, LEVELS: tl.constexpr, OWN: tl.constexpr = 1):
    """Sorts sequences that rise and then fall."""
    for level in tl.static_range(LEVELS - 1, -1, -1):
        if OWN > 1 and 1 << level >= _WARP * OWN:
            # Warps exchange through shared memory, where keys `OWN` apart would cause bank conflicts.
            keys = transpose_each(_exchange(transpose_each(keys, _WARP, OWN), 1 << level), OWN, _WARP)
        else:
            keys = _exchange(keys, 1 << level)
    return keys


@triton.jit
def sort_bitonic(keys, LEVELS: tl.constexpr, OWN: tl.constexpr):
    """Every other sequence must be sorted descending, so it is complemented before and after its merge."""
    lane = tl.reshape(tl.arange(0, keys.numel), keys.shape)
    for level in tl.static_range(1, LEVELS):
        flip = -((lane >> level) & 1).to(keys.dtype)
        keys = merge_bitonic(keys ^ flip, level, OWN) ^ flip
    return merge_bitonic(keys, LEVELS, OWN)
