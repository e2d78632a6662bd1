"""Plans a batch of matrix products: which kernel, which way round, and in how many parts."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call
from ...interop import torch_internals
from ...meta.array import Array, iota
from ...meta.dtypes import FLOATS, name_of, opmath
from ...meta.shapes import cdiv, fit
from ...meta.symbolic import maximum, minimum
from ...plan.builder import empty, guard_setting, on_cpu
from ...plan.launch import Tiles, launch, tiles
from ...plan.number import Scalar, number
from ...templates.copying import contiguous
from ...templates.elementwise import elementwise
from ...templates.epilogue import Epilogue, epilogue_argument, with_epilogue
from ...templates.operands import Pointer
from ...templates.tile_config import TileConfig
from .kernels import row_product, tiled_product
from .persistent import PersistentTiles
from .tiling import balanced_tile

_SMALLEST_CUT_BLOCK = 128
_FEW_PARTS = 16  # Up to so many are added in turn, by the kernel that finishes the result.


@dataclass(frozen=True, kw_only=True)
class _MatmulTiles(TileConfig):
    """The CPU's blas.toml explains `programs`, `min_depth` and `grain`."""

    BLOCK_M: int | None = None  # Without it, the product goes row by row.
    BLOCK_N: int
    BLOCK_K: int
    programs: int
    min_depth: int
    BANDS: int = 1
    grain: tuple[int, int] | None = None
    transposed: bool = False  # The transposed product is computed, with the tiles for that.
    repacked: bool = False  # `b` is first copied so that its rows are contiguous.
    DESCRIBED: bool = False  # Tiles are loaded by TMA, through tensor descriptors.
    may_persist: bool = False  # A row of the table `persistent_matmul` goes first, if the operands suit TMA.


def dot_precision(dtype: torch.dtype, *, like_cudnn: bool = False) -> str:
    """TF32 only where torch would let cuBLAS use it, or else cuDNN."""
    if dtype != torch.float32 or on_cpu() or torch_internals.IS_TF32_SWITCHED_OFF:
        return "ieee"
    if like_cudnn:
        return "tf32" if guard_setting(torch_internals.cudnn_allows_tf32) else "ieee"
    if not guard_setting(torch_internals.cublas_allows_tf32):
        return "ieee"
    return "ieee" if guard_setting(torch_internals.is_in_no_tf32_guard) else "tf32"


def matmul(
    out: Array, a: Array, b: Array, addend: Array | None = None, alpha: Scalar = 1, beta: Scalar = 1,
    precision: str | None = None,
) -> Array:  # fmt: skip
    """`out = alpha * a @ b + beta * addend`, on matrices or batches of them; returns `out`.

    As in BLAS, a factor of 0 keeps its term from being read. The addend may be `out` itself.
    """
    out3, a, b = (each.expand((1, *each.shape)[-3:]) for each in (out, a, b))
    addend = addend.expand(out3.shape) if addend and beta else None
    if not alpha:
        a, b = a.narrow(2, 0, 0), b.narrow(1, 0, 0)
    if out.numel:
        a, b = (each.expand((out3.shape[0], *each.shape[1:])) for each in (a, b))
        plan = partial(_multiply, out3, a, b, addend, alpha, beta, precision or dot_precision(a.dtype))
        with_epilogue(out3, [a, b, addend], plan)
    return out


def _multiply(
    out: Array, a: Array, b: Array, addend: Array | None, alpha: Scalar, beta: Scalar, precision: str,
    epilogue: Epilogue | None,
) -> None:  # fmt: skip
    (batch, m, n), k = out.shape, a.shape[2]
    total = opmath(a.dtype) if a.dtype in FLOATS else torch.int64
    row = _tiles(a, b, precision)
    if row.get("transposed") or (n == 1 and m > 1):  # Such a row needs no other entry.
        out, addend, epilogue = (
            out.transpose(),
            addend and addend.transpose(),
            epilogue and epilogue.transpose(),
        )
        a, b, m, n = b.transpose(), a.transpose(), n, m
        row = _tiles(a, b, precision)
    config = _MatmulTiles.of(row)
    if config.repacked and _is_along_k(b):
        b = _with_contiguous_rows(b)

    tile_count = batch * cdiv(m, config.BLOCK_M or 1) * cdiv(cdiv(n, config.BANDS), config.BLOCK_N)
    parts = maximum(1, minimum(config.programs // tile_count, k // config.min_depth))
    part_k = cdiv(cdiv(k, parts), config.BLOCK_K) * config.BLOCK_K
    parts = cdiv(k, part_k) if k else 1
    factors = [None if factor == 1 else number(factor).to(total) for factor in (alpha, beta)]
    if persistent := config.may_persist and _persistent_tiles(out, a, b):
        parts = 1
    target, finishing = out, (addend, addend and addend.strides, *factors, epilogue_argument(epilogue))
    if parts > 1:
        target, finishing = empty((batch * parts, m, n), total), (None, None, None, None, ())

    stored = (None, None) if epilogue and parts == 1 else (target, target.strides)
    operands = (*stored, a, a.strides, b, b.strides, *finishing)
    if persistent:
        persistent.launch(operands, m, n, k)
    elif config.BLOCK_M:
        tile = block = config.BLOCK_M, config.BLOCK_N
        if config.grain:
            tile = balanced_tile(batch * parts, m, n, *block, config.grain)
            block = _block_for(tile[0], config.BLOCK_M), _block_for(tile[1], config.BLOCK_N)
        launch(
            tiled_product, batch * parts * cdiv(m, tile[0]) * cdiv(n, tile[1]), *operands, m, n, k, *tile,
            part_k, parts, total, precision, *block, config.BLOCK_K,
            USE_TMA=config.DESCRIBED and can_describe(a) and can_describe(b), **config.launch_options,
        )  # fmt: skip
    else:
        launch(
            row_product, tile_count * parts, *operands, m, n, k, part_k, parts, total, int(_is_along_k(b)),
            config.BLOCK_N, config.BLOCK_K, config.BANDS, **config.launch_options,
        )  # fmt: skip
    if parts > 1:
        _add_parts(out, target.unflatten(0, (batch, parts)), addend, factors)
        if epilogue:
            epilogue.apply_to(out)


def _persistent_tiles(out: Array, a: Array, b: Array) -> PersistentTiles | None:
    batch, m, n = out.shape
    if batch > 1 or not (can_describe(a) and can_describe(b)):
        return None
    row = tiles("persistent_matmul", m=m, n=n, k=a.shape[2], results=m * n)
    return PersistentTiles.of(row) if row else None


def _add_parts(out: Array, sums: Array, addend: Array | None, factors: list[Any]) -> None:
    if sums.shape[1] > _FEW_PARTS:
        sums = call("sum.dim_IntList", sums, [1], True)
    firsts = iota(sums.shape).select(1, 0)
    elementwise(_sum_of_parts, out, firsts, Pointer(sums), sums.shape[1], sums.strides[1], addend, *factors)


def _block_for(side: int, largest: int) -> int:
    """Unused rows and columns are still cleared and turned, so a block should not be twice too large."""
    return fit(side, min(largest, _SMALLEST_CUT_BLOCK), largest)


def _with_contiguous_rows(matrices: Array) -> Array:
    distinct = matrices if matrices.strides[0] else matrices.narrow(0, 0, 1)
    return contiguous(distinct).expand(matrices.shape)


def can_describe(matrices: Array) -> bool:
    """A tensor descriptor wants contiguous rows or columns that start at multiples of 16 bytes."""
    unit, step = sorted(matrices.strides[1:])
    starts = (step, matrices.strides[0], matrices.offset)
    is_aligned = all(start * matrices.dtype.itemsize % 16 == 0 for start in starts)
    return (
        bool(matrices.buffer and matrices.buffer.is_aligned)
        and unit == 1
        and is_aligned
        and 0 < matrices.span < 2**30
    )


def _is_along_k(b: Array) -> bool:
    return b.shape[2] == 1 or (b.shape[1] > 1 and abs(b.strides[1]) < abs(b.strides[2]))


def _tiles(a: Array, b: Array, precision: str) -> Tiles:
    """`tl.dot` takes no wide integers, so those go row by row."""
    (batch, m, k), n = a.shape, b.shape[2]
    return tiles(
        "matmul", batch=batch, m=m if a.dtype in FLOATS else 1, n=n, k=k, results=batch * m * n,
        dtype=name_of(a.dtype), itemsize=a.dtype.itemsize, b_along="k" if _is_along_k(b) else "n",
        precision=precision,
    )  # fmt: skip


@triton.jit
def _sum_of_parts(first, sums_ptr, parts, part_stride, addend, alpha, beta, active):
    total = tl.load(sums_ptr + first, active)
    for part in range(1, parts):
        total += tl.load(sums_ptr + first + part * part_stride, active)
    if alpha is not None:
        total *= alpha
    if addend is not None:
        total += addend if beta is None else addend * beta
    return total
