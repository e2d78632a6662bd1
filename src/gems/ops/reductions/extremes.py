"""Largest and smallest elements, and where they are. NaN beats every number, and the first of equals wins."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language.blocks import reduce_with
from ...language.combiners import extreme, larger, smaller, total_type
from ...meta.array import Array, coordinate, iota
from ...meta.declining import require
from ...meta.dtypes import NUMERIC, limits
from ...meta.shapes import Shape
from ...plan.builder import empty
from ...templates.operands import As
from ...templates.reduction import Reduction, reduce, reduced_dims, reduced_shape
from .results import Dims, count_of, reduced


@triton.jit
def winner(x, position, y, other_position, is_ahead, wins_ties):
    """`is_ahead` says whether x beats y as a number."""
    wins = tl.where(y != y, (x != x) & wins_ties, (x != x) | is_ahead | ((x == y) & wins_ties))
    return tl.where(wins, x, y), tl.where(wins, position, other_position)


@triton.jit
def _first_largest(x, position, y, other_position):
    return winner(x, position, y, other_position, x > y, position < other_position)


@triton.jit
def _first_smallest(x, position, y, other_position):
    return winner(x, position, y, other_position, x < y, position < other_position)


@triton.jit
def _best_of_tile(x, active, worst, AXIS: tl.constexpr, BEST: tl.constexpr):
    return reduce_with(tl.where(active, x, tl.full((), worst, x.dtype)), AXIS, BEST)


@triton.jit
def _pick(x, is_chosen, AXIS: tl.constexpr):
    """The one chosen element along the axis, bit for bit, of a block of 32 or 64 bits."""
    bits = x.to(tl.int64 if x.dtype.primitive_bitwidth == 64 else tl.int32, bitcast=True)
    return tl.sum(tl.where(is_chosen, bits, 0), AXIS).to(x.dtype, bitcast=True)


@triton.jit
def _first_of_tile(x, position, worst, IS_MAX, POSITION, KEEPS_BITS, active, count, AXIS: tl.constexpr):
    """The best value and its first position, by one `min` over ranks.

    An element's rank is its position if it equals the best, a negative number in the same order if it is
    NaN, and `NOWHERE` otherwise.
    """
    NOWHERE: tl.constexpr = 2 ** (POSITION.primitive_bitwidth - 1) - 1
    x, position = tl.where(active, x, tl.full((), worst, x.dtype)), position.to(POSITION)
    best = tl.max(x, AXIS) if IS_MAX else tl.min(x, AXIS)
    rank = tl.where(x != x, position - NOWHERE, tl.where(x == tl.expand_dims(best, AXIS), position, NOWHERE))
    rank = tl.min(tl.where(active, rank, NOWHERE), AXIS)
    first = tl.where(rank < 0, rank + NOWHERE, rank)
    if KEEPS_BITS:  # `best` may be the zero of the other sign.
        best = _pick(tl.where(active, x, 0), position == tl.expand_dims(first, AXIS), AXIS)
    elif x.dtype.is_floating():
        best = tl.where(rank < 0, float("nan"), best)
    return best, first


@triton.jit
def _position(value, position):
    return position


@triton.jit
def _range_of_tile(x, least, greatest, active, count, AXIS: tl.constexpr):
    return _best_of_tile(x, active, greatest, AXIS, smaller), _best_of_tile(x, active, least, AXIS, larger)


@triton.jit
def _merge_ranges(low, high, other_low, other_high):
    return smaller(low, other_low), larger(high, other_high)


def _occupied_dims(x: Array, dim: Dims) -> Shape:
    dims = reduced_dims(dim, x.ndim)
    require(count_of(x, dims))
    return dims


def best(is_max: bool, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    field = total_type(x.dtype)
    reduction = Reduction(larger if is_max else smaller, [extreme(field, not is_max)], [field])
    return reduced(reduction, x.dtype, [x], _occupied_dims(x, dim), keepdim)


def locate_best(is_max: bool, outputs: list[Array], x: Array, dim: int | None) -> None:
    """`outputs` are the values and their positions, or only the positions."""
    dims, field = _occupied_dims(x, dim), total_type(x.dtype)
    positions = iota(x.shape) if dim is None or not dims else coordinate(x.shape, dim)
    index = torch.int32 if x.numel < 2**30 else torch.int64
    worst = extreme(field, not is_max)
    reduction = Reduction(
        _first_largest if is_max else _first_smallest, [worst, limits(index)[1]], [field, index],
        finish=_position if len(outputs) == 1 else None, fold=_first_of_tile,
    )  # fmt: skip
    constants = [tl.constexpr(worst), is_max, index, len(outputs) == 2]
    reduce(reduction, outputs, [As(x, field), positions, *constants], dims)


def best_and_position(is_max: bool, x: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    shape = reduced_shape(x.shape, reduced_dims(dim, x.ndim), keepdim)
    values, positions = empty(shape, x.dtype), empty(shape, torch.int64)
    locate_best(is_max, [values, positions], x, dim)
    return values, positions


def position_of_best(is_max: bool, x: Array, dim: int | None, keepdim: bool) -> Array:
    positions = empty(reduced_shape(x.shape, reduced_dims(dim, x.ndim), keepdim), torch.int64)
    locate_best(is_max, [positions], x, dim)
    return positions


@op("amax", "max")
def amax(x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return best(True, x, dim, keepdim)


@op("amin", "min")
def amin(x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return best(False, x, dim, keepdim)


@op("max.dim")
def max_(x: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return best_and_position(True, x, dim, keepdim)


@op("min.dim")
def min_(x: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return best_and_position(False, x, dim, keepdim)


@op("argmax", dtypes=NUMERIC)
def argmax(x: Array, dim: int | None, keepdim: bool) -> Array:
    return position_of_best(True, x, dim, keepdim)


@op("argmin", dtypes=NUMERIC)
def argmin(x: Array, dim: int | None, keepdim: bool) -> Array:
    return position_of_best(False, x, dim, keepdim)


@op("aminmax")
def aminmax(x: Array, *, dim: int | None, keepdim: bool) -> tuple[Array, Array]:
    dims, field = _occupied_dims(x, dim), total_type(x.dtype)
    low, high = (empty(reduced_shape(x.shape, dims, keepdim), x.dtype) for _ in range(2))
    least, greatest = extreme(field, False), extreme(field, True)
    reduction = Reduction(_merge_ranges, [greatest, least], [field] * 2, fold=_range_of_tile)
    reduce(reduction, [low, high], [As(x, field), tl.constexpr(least), tl.constexpr(greatest)], dims)
    return low, high
