"""Lets the forward kernel write down its intermediate values, for `gems debug attention`."""

from typing import NamedTuple

import triton
import triton.language as tl

from ...meta.array import Array

QUANTITIES = ("Q", "K", "S", "M", "P", "L", "V", "O rescaled", "O")  # In the order in which they are written.


class Trace(NamedTuple):
    """For one head. `values` is (query block, key block, quantity, row, column), and contiguous."""

    values: Array
    block_m: int
    block_n: int


@triton.jit
def write_trace(trace, query_block, key_block, tiles):
    ptr, query_block_stride, key_block_stride, quantity_stride, row_stride, _ = trace
    ptr += query_block * query_block_stride + key_block * key_block_stride
    for quantity in tl.static_range(len(tiles)):
        _write(ptr + quantity * quantity_stride, row_stride, tiles[quantity])


@triton.jit
def _write(ptr, row_stride, tile):
    rows, columns = tl.arange(0, tile.shape[0])[:, None], tl.arange(0, tile.shape[1])[None, :]
    tl.store(ptr + rows * row_stride + columns, tile.to(ptr.dtype.element_ty))
