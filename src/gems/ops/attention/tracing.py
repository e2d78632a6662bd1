"""Lets the forward kernel write down its intermediate values, for `gems debug attention`."""

from typing import NamedTuple

import triton
import triton.language as tl

from ...meta.array import Array

QUANTITIES = ("Q", "K", "S", "M", "P", "L", "V", "O rescaled", "O")  # In the order in which they are noted.


class Trace(NamedTuple):
    """For one head. `values` is (query block, key block, quantity, row, column)."""

    values: Array
    block_m: int
    block_n: int


@triton.jit
def note(trace, query_block, key_block, tiles):
    corner = trace[0] + query_block * trace[1] + key_block * trace[2]
    for slot in tl.static_range(len(tiles)):
        _write(corner + slot * trace[3], trace[4], tiles[slot])


@triton.jit
def _write(ptr, row_stride, tile):
    rows, columns = tl.arange(0, tile.shape[0])[:, None], tl.arange(0, tile.shape[1])[None, :]
    tl.store(ptr + rows * row_stride + columns, tile.to(ptr.dtype.element_ty))
