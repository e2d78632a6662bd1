"""Plans a product with weights in any low-bit format."""

from typing import Any, NamedTuple

import torch
from triton.runtime.jit import JITFunction

from ...backends.tiles import Tiles
from ...meta.array import Array, Strides
from ...meta.dtypes import FLOATS, name_of, opmath
from ...meta.shapes import cdiv
from ...plan.builder import empty
from ...plan.launch import launch, tiles
from ...templates.copying import cast, copy
from .kernels import decoding_row_product, decoding_tiled_product

Strided = tuple[Array, Strides]


class Weights(NamedTuple):
    """A right operand, and how kernels.py reads it."""

    format: str  # As the tile tables know it.
    read: JITFunction
    operands: tuple[Any, ...]
    k_axis: int  # 1 if the inner dimension is the contiguous one.
    largest_block_k: int | None = None


class Epilogue(NamedTuple):
    """Each term is broadcast to the result."""

    row_scales: Array | None = None
    column_scales: Array | None = None
    bias: Array | None = None

    def arguments(self, out: Array) -> tuple[Strided | tuple[()], ...]:
        """Not None for a missing term: Triton 3.6 would lose the constants of the tuples beside it."""
        return tuple(strided(term.expand(out.shape)) if term else () for term in self)


def strided(array: Array) -> Strided:
    return array, array.strides


def tiles_for(out: Array, a: Array, weights: Weights) -> Tiles:
    """Without `BLOCK_M`, the table asks for one row at a time."""
    return tiles(
        "quantized_matmul", format=weights.format, m=out.shape[0], n=out.shape[1], k=a.shape[1],
        dtype=name_of(a.dtype), b_along="k" if weights.k_axis else "n",
    )  # fmt: skip


def quantized_matmul(out: Array, a: Array, weights: Weights, epilogue: Epilogue | None = None) -> Array:
    """Returns `out`. The weights are converted to the dtype of `a`, unless the table has both widened."""
    (m, n), k = out.shape, a.shape[1]
    config = tiles_for(out, a, weights)
    config["BLOCK_K"] = min(config["BLOCK_K"], weights.largest_block_k or config["BLOCK_K"])
    total = torch.float32 if a.dtype in FLOATS else torch.int32
    dtype = opmath(a.dtype) if config.pop("widen", False) else a.dtype
    a = copy(empty((k, m), dtype).transpose(), a) if config.get("TRANSPOSED") else cast(a, dtype)

    terms = (epilogue or Epilogue()).arguments(out)
    arguments = strided(out), terms, a, a.strides, weights.operands, m, n, k, weights.read
    grid = cdiv(m, config.get("BLOCK_M", 1)) * cdiv(n, config["BLOCK_N"])
    if "BLOCK_M" in config:
        launch(decoding_tiled_product, grid, *arguments, weights.k_axis, total, **config)
    else:
        launch(decoding_row_product, grid, *arguments, total, **config)
    return out
