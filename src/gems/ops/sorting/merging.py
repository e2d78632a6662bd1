"""Merges sorted runs in pairs. Each program makes one block of the output, and finds its keys by bisection.

The method is that of Odeh et al., "Merge Path: parallel merging made simple" (2012).
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from ...meta.array import Array
from ...meta.shapes import cdiv
from ...plan.launch import launch
from ...templates.tile_config import TileConfig
from .keys import padded
from .network import merge_bitonic


@dataclass(frozen=True, kw_only=True)
class _MergeTiles(TileConfig):
    BLOCK: int
    AT_ONCE: bool  # A block is merged by a bitonic network, not one key at a time.


@triton.jit
def _merge_path(left_ptr, left_size, right_ptr, right_size, count):
    """How many of the `count` least keys come from the left run."""
    low, high = tl.maximum(count - right_size, 0), tl.minimum(count, left_size)
    while low < high:
        middle = low + (high - low) // 2
        is_taken = tl.load(left_ptr + middle) < tl.load(right_ptr + (count - 1 - middle))
        low, high = tl.where(is_taken, middle + 1, low), tl.where(is_taken, high, middle)
    return low


@triton.jit
def _merge_serially(out_ptr, left_ptr, left_size, right_ptr, right_size):
    taken = tl.zeros_like(left_size)
    for k in range(left_size + right_size):
        has_left, has_right = taken < left_size, k - taken < right_size
        left = padded(tl.load(left_ptr + taken, has_left), has_left)
        right = padded(tl.load(right_ptr + (k - taken), has_right), has_right)
        tl.store(out_ptr + k, tl.minimum(left, right))
        taken += (left < right).to(taken.dtype)


@triton.jit
def _merge_by_network(out_ptr, left_ptr, left_size, right_ptr, right_size, BLOCK: tl.constexpr):
    """The left keys, padding, and the right keys backwards form a bitonic sequence."""
    lane = tl.arange(0, BLOCK)
    is_left, is_right = lane < left_size, BLOCK - 1 - lane < right_size
    left, right = tl.load(left_ptr + lane, is_left), tl.load(right_ptr + (BLOCK - 1 - lane), is_right)
    keys = merge_bitonic(tl.where(is_left, left, padded(right, is_right)), BLOCK.value.bit_length() - 1)
    tl.store(out_ptr + lane, keys, lane < left_size + right_size)


@triton.jit
def _merge(
    keys_ptr, out_ptr, size, run, blocks, AT_ONCE: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr
):
    program = tl.program_id(0).to(INDEX)
    row_start, start = program // blocks * size, program % blocks * BLOCK
    pair = start // run // 2 * 2 * run
    left_size = tl.minimum(run, size - pair)
    right_size = tl.minimum(run, size - pair - left_size)
    left_ptr = keys_ptr + (row_start + pair)
    right_ptr = left_ptr + left_size

    before, count = start - pair, tl.minimum(BLOCK, size - start)
    skipped = _merge_path(left_ptr, left_size, right_ptr, right_size, before)
    taken = _merge_path(left_ptr, left_size, right_ptr, right_size, before + count) - skipped
    out_ptr += row_start + start
    left_ptr += skipped
    right_ptr += before - skipped
    if AT_ONCE:
        _merge_by_network(out_ptr, left_ptr, taken, right_ptr, count - taken, BLOCK)
    else:
        _merge_serially(out_ptr, left_ptr, taken, right_ptr, count - taken)


def merge_passes(size: int, run: int) -> int:
    return (cdiv(size, run) - 1).bit_length()


def merge_runs(keys: Array, spare: Array, run: int) -> None:
    """Sorts rows that consist of sorted runs. After an odd number of passes the result is in `spare`."""
    rows, size = keys.shape
    config = _MergeTiles.look_up("merge")
    block = min(config.BLOCK, run)  # A block lies within one pair of runs.
    blocks = cdiv(size, block)
    for _ in range(merge_passes(size, run)):
        launch(
            _merge,
            rows * blocks,
            keys,
            spare,
            size,
            run,
            blocks,
            config.AT_ONCE,
            block,
            **config.launch_options,
        )
        keys, spare, run = spare, keys, 2 * run
