"""`_dyn_quant_matmul_4bit`: int4 weights, and activations that are rounded to int8 row by row.

Without KleidiAI, `_dyn_quant_pack_4bit_weight` returns one vector of fp32: each byte of the weights as a
number, then the scales, then the bias if there is one. A byte holds two neighbours in a row of weights.
"""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...plan.builder import empty
from ...templates.elementwise import elementwise
from .matmul import Epilogue, Weights, quantized_matmul

_FLOAT32_MAX = tl.constexpr(torch.finfo(torch.float32).max)
_GROUP_MULTIPLE = 32


@triton.jit
def _scale_and_zero_point(least, greatest):
    """Maps a row's range, widened to include 0, onto int8. Also gives the scale that undoes this."""
    least, greatest = tl.minimum(least, 0.0), tl.maximum(greatest, 0.0)
    scale = tl.where(least == greatest, 1.0, libdevice.div_rn(255.0, greatest - least))
    low, high = least * scale, greatest * scale
    zero_point = tl.where((low - 128) + (high + 127) > 0, -128 - low, 127 - high)
    return scale, libdevice.rint(tl.clamp(zero_point, -128.0, 127.0)), libdevice.div_rn(1.0, scale)


@triton.jit
def _rounded(x, scale, zero_point, active):
    """The int8 less its zero point. What torch makes of an infinity or a NaN depends on the CPU."""
    scaled = x * scale
    tl.device_assert((tl.abs(scaled) <= _FLOAT32_MAX) & (scale > 0), "not finite", mask=active)
    return tl.clamp(libdevice.round(scaled) + zero_point, -128.0, 127.0) - zero_point


@triton.jit
def _read_nibbles(weights, first_k, first_n, k, n, BLOCK_K: tl.constexpr, BLOCK_N: tl.constexpr):
    """`weights`: the bytes, the scales, and the group size. A tile lies within one group."""
    bytes_ptr, scales_ptr, group_size = weights
    columns = (first_n + tl.arange(0, BLOCK_N))[:, None]
    pairs = (first_k // 2 + tl.arange(0, BLOCK_K // 2))[None, :]
    packed = tl.load(bytes_ptr + columns * (k // 2) + pairs, (columns < n) & (pairs < k // 2), 0).to(tl.int32)
    scale = tl.load(scales_ptr + columns * (k // group_size) + first_k // group_size, columns < n, 0)
    low, high = (packed & 15) - 8, (packed >> 4 & 15) - 8
    return tl.interleave(low.to(tl.float32) * scale, high.to(tl.float32) * scale)


@triton.jit
def _saturated(x, largest):
    return tl.clamp(x, -largest, largest, tl.PropagateNan.ALL)


@op("_dyn_quant_matmul_4bit", dtypes=frozenset({torch.float32, torch.bfloat16}))
def dyn_quant_matmul_4bit(x: Array, packed: Array, group_size: int, k: int, n: int) -> Array:
    require(packed.dtype == torch.float32, "packed layout of this CPU")
    require(x.ndim == 2 and x.shape[1] == k > 0 and k % 2 == 0 and packed.ndim == 1 and n > 0)
    require(x.is_contiguous and packed.is_contiguous, "input not dense")
    is_grouped = group_size != k
    if is_grouped:
        require(group_size > 0 and group_size % _GROUP_MULTIPLE == 0 and k % group_size == 0)
        require(x.dtype == torch.float32)
    byte_count, scale_count = n * k // 2, n * (k // group_size)
    bias_count = packed.numel - byte_count - scale_count
    require(bias_count in (0, n))
    scales = packed.narrow(0, byte_count, scale_count)
    bias = packed.narrow(0, byte_count + scale_count, n) if bias_count else None

    m = x.shape[0]
    scale, zero_point, row_scales = (empty((m, 1), torch.float32) for _ in range(3))
    extremes = call("amin", x, [1], True), call("amax", x, [1], True)
    elementwise(_scale_and_zero_point, (scale, zero_point, row_scales), *extremes)
    rounded = empty((m, k), torch.float32)
    elementwise(_rounded, rounded, x, scale, zero_point)

    largest_block = group_size & -group_size if is_grouped else None
    weights = Weights("int4_rows", _read_nibbles, (packed, scales, group_size), 1, largest_block)
    product = quantized_matmul(
        empty((m, n), torch.float32), rounded, weights, Epilogue(row_scales, bias=bias)
    )
    out = empty((m, n), x.dtype)
    elementwise(_saturated, out, product, torch.finfo(x.dtype).max)
    return out
