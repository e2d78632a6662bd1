"""aten's products with a plain matrix of int8 or fp8."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language.blocks import stream
from ...language.fp8 import decode
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FP8, HALVES
from ...plan.builder import empty, on_cpu
from ...plan.launch import tiles
from ...templates import epilogue
from ...templates.elementwise import elementwise
from ...templates.operands import As
from ...templates.outputs import laid_out_alike, never_resized
from ..blas.matmul import can_describe
from ..blas.persistent import PersistentTiles
from .matmul import Epilogue, Weights, quantized_matmul

ACTIVATIONS = HALVES | {torch.float32}
_TRITON_TYPES = {torch.float8_e4m3fn: tl.float8e4nv, torch.float8_e5m2: tl.float8e5}
_NARROW_DEPTH = 128  # Without `use_fast_accum`, the tensor cores' sum joins an fp32 one after so many terms.


@triton.jit
def _read_matrix(weights, first_k, first_n, k, n, BLOCK_K: tl.constexpr, BLOCK_N: tl.constexpr):
    """`weights`: a pointer, its strides, the axis of the inner dimension, and the format."""
    inner = tl.expand_dims(first_k + tl.arange(0, BLOCK_K), 1 - weights[2])
    columns = tl.expand_dims(first_n + tl.arange(0, BLOCK_N), weights[2])
    at = inner * weights[1][0] + columns * weights[1][1]
    return decode(stream(weights[0] + at, (inner < k) & (columns < n), 0), weights[3])


_ENCODINGS = {torch.int8: "int8", torch.float8_e4m3fn: "e4m3", torch.float8_e5m2: "e5m2"}


def _matrix(b: Array) -> Weights:
    k_axis = int(b.shape[1] == 1 or b.strides[0] < b.strides[1])
    operands = b.bitcast(torch.int8), b.strides, tl.constexpr(k_axis), _ENCODINGS[b.dtype]
    return Weights("fp8" if b.dtype in FP8 else "int8", _read_matrix, operands, k_axis)


def _result(a: Array, b: Array, dtype: torch.dtype) -> Array:
    require(a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0])
    return empty((a.shape[0], b.shape[1]), dtype)


def _require_cublas_layout(a: Array, b: Array, multiple: int) -> None:
    """What every release of cuBLAS takes. Which other layouts torch refuses depends on the release."""
    is_aligned = all(size > 0 and size % multiple == 0 for size in b.shape)
    require(is_aligned and a.is_contiguous and b.transpose().is_contiguous, "layout that cuBLAS may refuse")


def _same_layout(result: Array, out: Array) -> None:
    never_resized(result, out)
    laid_out_alike(result, out)


@op("_int_mm", dtypes=frozenset({torch.int8}), out=_same_layout)
def int_mm(a: Array, b: Array) -> Array:
    out = _result(a, b, torch.int32)
    require(b.dtype == torch.int8)
    if not on_cpu():
        require(a.shape[0] > 16)
        _require_cublas_layout(a, b, 8)
    return quantized_matmul(out, a, _matrix(b))


@op("_weight_int8pack_mm", dtypes=ACTIVATIONS)
def weight_int8pack_mm(x: Array, weight: Array, scales: Array) -> Array:
    require(weight.ndim == 2 and weight.dtype == torch.int8 and weight.is_contiguous)
    out = _result(x, weight.transpose(), x.dtype)
    require(x.strides[1] == 1 and scales.shape == weight.shape[:1] and scales.dtype == x.dtype)
    require(scales.is_contiguous, "input not dense")
    return quantized_matmul(out, x, _matrix(weight.transpose()), Epilogue(column_scales=scales))


@op("_scaled_mm", dtypes=FP8)
def scaled_mm(
    a: Array, b: Array, scale_a: Array, scale_b: Array, bias: Array | None, scale_result: Array | None,
    out_dtype: torch.dtype | None, use_fast_accum: bool,
) -> Array:  # fmt: skip
    """Scales for whole tensors, or for the rows of `a` and the columns of `b`."""
    require(out_dtype in ACTIVATIONS, "result that is not fp32, fp16 or bf16")
    assert out_dtype
    out = _result(a, b, out_dtype)
    m, n = out.shape
    require(b.dtype in FP8 and scale_a.dtype == scale_b.dtype == torch.float32)
    # It applies only to a result in fp8.
    require(not scale_result or (scale_result.numel == 1 and scale_result.dtype == torch.float32))
    require(not bias or (bias.shape == (n,) and bias.dtype in ACTIVATIONS))
    is_tensorwise = scale_a.numel == scale_b.numel == 1
    if is_tensorwise:
        require(scale_a.ndim <= 2 and scale_b.ndim <= 2)
    else:
        require((scale_a.shape, scale_b.shape) == ((m, 1), (1, n)))
        require(scale_a.strides == (1, 1) and scale_b.strides[1] == 1)
    if not on_cpu():
        _require_cublas_layout(a, b, 16)
        require(torch.float8_e4m3fn in (a.dtype, b.dtype))
        require(is_tensorwise or (out_dtype == torch.bfloat16 and b.dtype == torch.float8_e4m3fn))
        require(not bias or (bias.dtype == out_dtype and out_dtype in HALVES))
    if _try_on_fp8_tensor_cores(out, a, b, [scale_a, scale_b, bias], use_fast_accum):
        return out
    decoded = empty(a.shape, torch.bfloat16)  # Which holds every value of fp8.
    elementwise(decode, decoded, a.bitcast(torch.int8), _ENCODINGS[a.dtype])
    return quantized_matmul(out, decoded, _matrix(b), Epilogue(scale_a, scale_b, bias))


@triton.jit
def _scaled(total, row_scale, column_scale, bias):
    total *= row_scale * column_scale
    return total if bias is None else total + bias


def _try_on_fp8_tensor_cores(
    out: Array, a: Array, b: Array, terms: Sequence[Array | None], use_fast_accum: bool
) -> bool:
    """`terms` are the two scales and the bias."""
    (m, n), k, types = out.shape, a.shape[1], (_TRITON_TYPES[a.dtype], _TRITON_TYPES[b.dtype])
    row = tiles("fp8_matmul", k=k, results=m * n, fast_accum=int(use_fast_accum))
    out, a, b = (each.unsqueeze(0) for each in (out, a.bitcast(torch.int8), b.bitcast(torch.int8)))
    if not (row and can_describe(a) and can_describe(b)):
        return False
    scaling = epilogue.Epilogue(_scaled, [out], [each and As(each, torch.float32) for each in terms])
    operands = None, None, a, a.strides, b, b.strides, None, None, None, None
    PersistentTiles.of(row).launch(
        (*operands, epilogue.epilogue_argument(scaling)), m, n, k, A_TYPE=types[0], B_TYPE=types[1],
        NARROW_DEPTH=None if use_fast_accum else _NARROW_DEPTH,
    )  # fmt: skip
    return True
