"""`_weight_int4pack_mm_for_cpu`, whose weights `_convert_weight_to_int4pack_for_cpu` has packed.

The columns come in panels. A panel has a row of bytes for each step along the inner dimension, and a byte
holds two columns. Which two depends on the vector instructions that torch runs with. A weight is
`(nibble - 8) * scale + zero`, with a scale and a zero for each group of a column.

The kernels number a panel's columns in the order of its nibbles: all the low ones, then all the high ones.
"""

import platform
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language.blocks import offset_of, store, stream, unravel, widen
from ...meta.array import Array, Strides
from ...meta.declining import require
from ...meta.symbolic import specialised
from ...plan.builder import empty
from ...plan.launch import launch
from ...templates.copying import cast, copy
from .eight_bits import ACTIVATIONS
from .matmul import Weights, quantized_matmul, tiles_for

_GROUP_SIZES = (32, 64, 128, 256)
_STEP = tl.constexpr(32)  # Along the inner dimension; it divides every group.
_NARROWEST_PANEL = 16


class PanelLayout(NamedTuple):
    columns: int
    pairs_neighbours: bool  # Or else a byte holds two columns that are half a panel apart.


# By machine and capability. Only layouts that have been compared with torch's own results belong here.
LAYOUTS = {
    ("x86_64", "DEFAULT"): PanelLayout(32, pairs_neighbours=True),
    ("x86_64", "AVX2"): PanelLayout(32, pairs_neighbours=False),
    ("x86_64", "AVX512"): PanelLayout(64, pairs_neighbours=False),
}


def stock_layout() -> PanelLayout | None:
    return LAYOUTS.get((platform.machine(), torch.backends.cpu.get_cpu_capability()))


@triton.jit
def _scale_and_offset(weights, inner, panel, nibble, byte):
    """A weight is `nibble * scale + offset`. A scale and its zero are loaded as one word."""
    _, _, pairs_ptr, pair_strides, group_size, _ = weights
    FLOAT: tl.constexpr = pairs_ptr.dtype.element_ty
    WORD: tl.constexpr = tl.int64 if FLOAT == tl.float32 else tl.int32
    HALF: tl.constexpr = tl.int32 if FLOAT == tl.float32 else tl.int16
    at = offset_of((inner // group_size, panel, nibble, byte), pair_strides)
    word = stream(pairs_ptr.to(tl.pointer_type(WORD)) + at)
    scale = widen(word.to(HALF).to(FLOAT, bitcast=True))
    zero = widen((word >> FLOAT.primitive_bitwidth).to(HALF).to(FLOAT, bitcast=True))
    return scale, zero - 8 * scale


@triton.jit
def _decode(packed, nibble, scale, offset):
    return tl.fma((packed.to(tl.int32) >> 4 * nibble & 15).to(tl.float32), scale, offset)


@triton.jit
def _read_panels(weights, first_k, first_n, k, n, BLOCK_K: tl.constexpr, BLOCK_N: tl.constexpr):
    """`weights`: the bytes and the pairs with their strides, the group size, and the bytes in a row.

    Beyond the edges the last panel and the last steps repeat: masks would cost more than such short rows.
    """
    WIDTH: tl.constexpr = weights[5]
    panel = first_n // (2 * WIDTH) + tl.arange(0, BLOCK_N // (2 * WIDTH))
    panel = tl.minimum(panel, n // (2 * WIDTH) - 1)[None, None, :, None, None]
    first = tl.minimum(first_k + _STEP * tl.arange(0, BLOCK_K // _STEP), k - _STEP)[:, None, None, None, None]
    inner = first + tl.arange(0, _STEP)[None, :, None, None, None]
    nibble, byte = tl.arange(0, 2)[None, None, None, :, None], tl.arange(0, WIDTH)[None, None, None, None, :]
    scale, offset = _scale_and_offset(weights, first, panel, nibble, byte)
    packed = stream(weights[0] + offset_of((panel, inner, byte), weights[1]))
    return tl.reshape(_decode(packed, nibble, scale, offset), (BLOCK_K, BLOCK_N))


@triton.jit
def panel_row_product(out_ptr, x_ptr, weights, m, n, k, INDEX: tl.constexpr):
    """One row of `x` times one panel. A lane is a column, so the totals need no reduction."""
    WIDTH: tl.constexpr = weights[5]
    UNROLL: tl.constexpr = 4  # More would spill registers.
    panel, row = unravel(tl.program_id(0).to(INDEX), (1, m))
    byte = tl.arange(0, WIDTH)
    low_total, high_total = tl.zeros((WIDTH,), tl.float32), tl.zeros((WIDTH,), tl.float32)
    for first in range(0, k, _STEP):
        low_scale, low_offset = _scale_and_offset(weights, first, panel, 0, byte)
        high_scale, high_offset = _scale_and_offset(weights, first, panel, 1, byte)
        for inner in range(first, first + _STEP, UNROLL):
            x_at, bytes_at = x_ptr + row * k + inner, weights[0] + offset_of((panel, inner, byte), weights[1])
            for step in tl.static_range(UNROLL):
                x, packed = tl.load(x_at + step), stream(bytes_at + step * weights[1][1])
                low_total = tl.fma(x, _decode(packed, 0, low_scale, low_offset), low_total)
                high_total = tl.fma(x, _decode(packed, 1, high_scale, high_offset), high_total)
    at = out_ptr + row * n + panel * 2 * WIDTH + byte
    store(at, low_total, None)
    store(at + WIDTH, high_total, None)


def _multiply(out: Array, x: Array, packed: Array, pairs: Array, group_size: int, neighbours: bool) -> None:
    """`packed` is (panels, k, bytes). `pairs` is (groups, n, 2), and `out` has the same columns."""
    (m, n), (panels, k, width) = out.shape, packed.shape
    nibble_step, byte_step = (1, 2) if neighbours else (width, 1)
    pair_strides = Strides((pairs.strides[0] // 2, 2 * width, nibble_step, byte_step))  # In pairs.
    byte_strides = packed.strides[0], tl.constexpr(specialised(packed.strides[1])), tl.constexpr(1)
    operands = packed, byte_strides, pairs, pair_strides, group_size, tl.constexpr(specialised(width))
    weights = Weights("int4_panels", _read_panels, operands, k_axis=0)

    result = out if out.is_contiguous and not neighbours else empty((m, n), out.dtype)
    if "BLOCK_M" in tiles_for(out, x, weights):
        quantized_matmul(result, x, weights)
    else:
        launch(panel_row_product, m * panels, result, cast(x, torch.float32), operands, m, n, k)
    if result is not out:
        in_nibble_order = out.as_strided((m, panels, 2, width), (out.strides[0], *pair_strides[1:]))
        copy(in_nibble_order, result.view(m, panels, 2, width))


@op("_weight_int4pack_mm_for_cpu", dtypes=ACTIVATIONS)
def weight_int4pack_mm(x: Array, packed: Array, group_size: int, scales_and_zeros: Array) -> Array:
    layout = stock_layout()
    require(layout, "packed layout of this CPU")
    assert layout
    require(x.ndim == packed.ndim == 2 and x.is_contiguous and packed.is_contiguous)
    (m, k), n = x.shape, packed.shape[0]
    require(packed.dtype == torch.uint8 and packed.shape[1] * 2 == k and n % _NARROWEST_PANEL == 0)
    require(group_size in _GROUP_SIZES and k % group_size == 0 and scales_and_zeros.dtype == x.dtype)
    require(scales_and_zeros.shape == (k // group_size, n, 2))
    require(scales_and_zeros.is_contiguous, "input not dense")
    out = empty((m, n), x.dtype)

    def multiply(first: int, columns: int, panels: Array, neighbours: bool) -> None:
        part, pairs = out.narrow(1, first, columns), scales_and_zeros.narrow(1, first, columns)
        _multiply(part, x, panels, pairs, group_size, neighbours)

    count, width, rest = n // layout.columns, layout.columns // 2, n % layout.columns
    if count:
        whole = packed.as_strided((count, k, width), (k * width, width, 1))
        multiply(0, n - rest, whole, layout.pairs_neighbours)
    if rest:  # A last, narrower panel pairs neighbours in every layout. It is taken as several of one width.
        width = _NARROWEST_PANEL // 2
        last = packed.as_strided(
            (rest // _NARROWEST_PANEL, k, width), (width, rest // 2, 1), (n - rest) * k // 2
        )
        multiply(n - rest, rest, last, neighbours=True)
    return out
