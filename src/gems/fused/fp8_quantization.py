"""Quantises to e4m3 with a scale for each row, for each run of a row, or for each block of a matrix."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..language import libdevice
from ..language.combiners import larger
from ..language.formulas.elementary import magnitude
from ..language.fp8 import LARGEST_E4M3, encode_e4m3
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import ALL, FP8, HALVES, name_of
from ..meta.shapes import cdiv
from ..plan.builder import empty
from ..templates.copying import reshape
from ..templates.normalization import normalize
from ..templates.reduction import Reduction
from .declare import custom_op, with_shortcut

_SMALLEST_SCALE = tl.constexpr(2.0**-126)  # So that a block of zeros divides by a normal number.


def quantize_fp8(x: Tensor, block: int | Sequence[int] | None = None) -> tuple[Tensor, Tensor]:
    """Codes in `float8_e4m3fn` and fp32 scales, whose product is about `x`. They have no gradient.

    A scale serves a whole row; or `block` elements of one; or, with a pair, a block of a matrix.
    """
    sides = [] if block is None else [block] if isinstance(block, int) else list(block)
    if len(sides) > 2 or not all(type(side) is int and side > 0 for side in sides):
        raise ValueError(f"gems.fused.quantize_fp8: block must be one or two sizes above 0, not {block!r}")
    return _call(x.detach(), sides)


@triton.jit
def _scale(largest):
    scale = libdevice.div_rn(largest, LARGEST_E4M3)
    return tl.where(scale < _SMALLEST_SCALE, _SMALLEST_SCALE, scale)


@triton.jit
def _code(scale, x):
    return encode_e4m3(x * libdevice.div_rn(1.0, scale))


def _scales_shape(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    if not block:
        return *shape[:-1], 1
    return *shape[: -len(block)], *map(cdiv, shape[-len(block) :], block)


class _Run(NamedTuple):
    """Neighbouring blocks of one size, along one dimension."""

    first: int
    blocks: int
    side: int


def _runs(size: int, side: int) -> Iterator[_Run]:
    """The whole blocks, and the smaller one at the edge."""
    whole, rest = divmod(size, side)
    yield from (run for run in (_Run(0, whole, side), _Run(whole, 1, rest)) if run.blocks and run.side)


def _fake(x: Tensor, block: list[int]) -> tuple[Tensor, Tensor]:
    scales = x.new_empty(_scales_shape(x.shape, block), dtype=torch.float32)
    return x.new_empty(x.shape, dtype=torch.float8_e4m3fn), scales


@custom_op("quantize_fp8(Tensor x, int[] block) -> (Tensor, Tensor)", fake=_fake, dtypes=ALL | FP8)
def _quantize(x: Array, block: list[int]) -> tuple[Array, Array]:
    require(x.dtype in HALVES | {torch.float32}, f"x must be fp32, fp16 or bf16, not {name_of(x.dtype)}")
    require(x.ndim and x.shape[-1], "x must have a last dimension that is not empty")
    require(len(block) < 2 or x.ndim == 2, "blocks of several rows need a matrix")
    codes, scales = empty(x.shape, torch.float8_e4m3fn), empty(_scales_shape(x.shape, block), torch.float32)
    shape = math.prod(x.shape[:-1]), x.shape[-1]
    sides = (1, 1, *(block or shape[1:]))[-2:]
    source, target = reshape(x, *shape), codes.bitcast(torch.int8).view(*shape)
    statistic = Reduction(larger, [0], [torch.float32], magnitude, _scale)
    for runs in itertools.product(*map(_runs, shape, sides)):
        own_scales = scales.view(*map(cdiv, shape, sides))
        for dim, run in enumerate(runs):
            own_scales = own_scales.narrow(dim, run.first, run.blocks)
        out, operand = (_in_blocks(each, runs, sides) for each in (target, source))
        normalize(statistic, _code, out, [operand], [1, 3], [own_scales])
    return codes, scales


def _in_blocks(matrix: Array, runs: Sequence[_Run], sides: Sequence[int]) -> Array:
    """As (block, row, block, column)."""
    for dim in (1, 0):
        first, count, side = runs[dim]
        matrix = matrix.narrow(dim, first * sides[dim], count * side).unflatten(dim, (count, side))
    return matrix


_call = with_shortcut(_quantize)
