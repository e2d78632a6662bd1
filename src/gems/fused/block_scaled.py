"""The product of e4m3 matrices with a scale for each block, as DeepSeek-V3 stores its weights.

Each block of the inner dimension gives a partial product, which is scaled and added to an fp32 total.
"""

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..language.blocks import store
from ..language.fp8 import decode
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import ALL, FP8, HALVES
from ..meta.shapes import cdiv
from ..ops.blas.kernels import describe, load_described, locate_tile
from ..ops.blas.matmul import can_describe
from ..plan.builder import empty
from ..plan.launch import launch
from ..templates.copying import contiguous
from ..templates.tile_config import TileConfig
from .declare import custom_op, require_shape, with_shortcut

_SIDE = tl.constexpr(128)  # Of a block.


def block_scaled_matmul(
    x: Tensor, x_scales: Tensor, weight: Tensor, weight_scales: Tensor, dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    """`x @ weight.T`, given `quantize_fp8(x, 128)` and `quantize_fp8(weight, (128, 128))`. No gradient."""
    return _call(*(each.detach() for each in (x, x_scales, weight, weight_scales)), dtype)


@dataclass(frozen=True, kw_only=True)
class _BlockScaledTiles(TileConfig):
    BLOCK_M: int
    BLOCK_N: int  # It divides a block's side.
    operands: str  # What `tl.dot` gets: "float8_e4m3fn" itself, or a dtype that the codes are decoded to.
    DESCRIBED: bool = False


@triton.jit
def _block_scaled_product(
    out_ptr, x_ptr, x_strides, x_scales_ptr, x_scale_strides, weight_ptr, weight_strides, weight_scales_ptr,
    m, n, k, DECODED: tl.constexpr, USE_TMA: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
    GROUP: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    down, across = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N)
    _, row_tile, column_tile = locate_tile(tl.program_id(0).to(INDEX), down, across, GROUP)
    rows = (row_tile * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (column_tile * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    if DECODED is None:
        x_ptr = x_ptr.to(tl.pointer_type(tl.float8e4nv))
        weight_ptr = weight_ptr.to(tl.pointer_type(tl.float8e4nv))
    if USE_TMA:
        x_tiles = describe(x_ptr, m, k, x_strides, BLOCK_M, _SIDE)
        weight_tiles = describe(weight_ptr, k, n, weight_strides, _SIDE, BLOCK_N)
    blocks = tl.cdiv(k, _SIDE)
    weight_scales_ptr += column_tile * BLOCK_N // _SIDE * blocks
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    x_scales_ptr += rows * x_scale_strides[0]
    scales = tl.load(x_scales_ptr, (rows < m) & (blocks > 0)) * tl.load(weight_scales_ptr, blocks > 0)
    for block in range(blocks):
        # The next block's scales are loaded first, so that the product hides the wait for them.
        x_scales = tl.load(x_scales_ptr + (block + 1) * x_scale_strides[1], (rows < m) & (block + 1 < blocks))
        weight_scale = tl.load(weight_scales_ptr + block + 1, block + 1 < blocks)
        if USE_TMA:
            x = load_described(x_tiles, row_tile * BLOCK_M, block * _SIDE, x_strides)
            weight = load_described(weight_tiles, block * _SIDE, column_tile * BLOCK_N, weight_strides)
        else:
            inner = block * _SIDE + tl.arange(0, _SIDE)
            x = tl.load(x_ptr + rows * k + inner[None, :], (rows < m) & (inner < k)[None, :], 0.0)
            weight = tl.load(
                weight_ptr + columns.T * k + inner[None, :], (columns.T < n) & (inner < k)[None, :], 0.0
            ).T
        if DECODED is not None:
            x, weight = decode(x, "e4m3").to(DECODED), decode(weight, "e4m3").to(DECODED)
        total += tl.dot(x, weight, input_precision="ieee") * scales
        scales = x_scales * weight_scale
    store(out_ptr + rows * n + columns, total, (rows < m) & (columns < n))


@custom_op(
    "block_scaled_matmul(Tensor x, Tensor x_scales, Tensor weight, Tensor weight_scales, ScalarType dtype)"
    " -> Tensor",
    fake=lambda x, _, weight, __, dtype: x.new_empty((*x.shape[:-1], weight.shape[0]), dtype=dtype),
    dtypes=ALL | FP8,
)
def _multiply(x: Array, x_scales: Array, weight: Array, weight_scales: Array, dtype: torch.dtype) -> Array:
    require(x.dtype == weight.dtype == torch.float8_e4m3fn, "x and weight must be float8_e4m3fn")
    require(x_scales.dtype == weight_scales.dtype == torch.float32, "the scales must be fp32")
    require(dtype in HALVES | {torch.float32}, "dtype must be fp32, fp16 or bf16")
    fits = x.ndim and weight.ndim == 2 and x.shape[-1] == weight.shape[1]
    require(fits, "x and weight must be (..., k) and (n, k), not {} and {}", x.shape, weight.shape)
    m, (n, k) = math.prod(x.shape[:-1]), weight.shape
    blocks = cdiv(k, _SIDE.value)
    require_shape((*x.shape[:-1], blocks), x_scales=x_scales)
    require_shape((cdiv(n, _SIDE.value), blocks), weight_scales=weight_scales)

    out, tiles = empty((*x.shape[:-1], n), dtype), _BlockScaledTiles.look_up("block_scaled_matmul", m=m, n=n)
    x, x_scales = contiguous(x.bitcast(torch.int8)).view(1, m, k), contiguous(x_scales).view(m, blocks)
    weight = contiguous(weight.bitcast(torch.int8)).view(1, n, k).transpose()
    operands = getattr(torch, tiles.operands)
    launch(
        _block_scaled_product, cdiv(m, tiles.BLOCK_M) * cdiv(n, tiles.BLOCK_N), out, x, x.strides, x_scales,
        x_scales.strides, weight, weight.strides, contiguous(weight_scales), m, n, k,
        None if operands in FP8 else operands, tiles.DESCRIBED and can_describe(x) and can_describe(weight),
        tiles.BLOCK_M, tiles.BLOCK_N, **tiles.launch_options,
    )  # fmt: skip
    return out


_call = with_shortcut(_multiply)
