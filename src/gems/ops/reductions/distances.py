"""The p-norm distances between points, and their gradients.

Both are reductions over [..., point, partner, feature], of operands that are broadcast to that shape.

`pdist` stands its points in a circle. A point's partners are then those that follow it, which are a view of
the points written out twice, and half of the circle meets each pair.
"""

import math
from collections.abc import Sequence

import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...language.combiners import larger, plus
from ...meta.array import Array, coordinate, iota
from ...meta.declining import require
from ...meta.dtypes import WIDE_FLOATS
from ...meta.shapes import broadcast_shapes, strides_in_order, with_size
from ...plan.builder import empty, on_cpu
from ...plan.launch import tiles
from ...templates.copying import contiguous, copy, dense_in_order, empty_like, fill, full
from ...templates.elementwise import elementwise, for_each
from ...templates.operands import Pointer
from ...templates.reduction import Reduction, reduce
from .vector_norms import square_root


def _memory_order(rank: int, features: int) -> list[int]:
    """Of an array of partners. Few features fill no vector, so then the partners run innermost."""
    is_few = features < tiles("distances")["least_contiguous_features"]
    return [*range(rank - 2), *((rank - 1, rank - 2) if is_few else (rank - 2, rank - 1))]


def _walk(partners: Array) -> Array:
    """A first operand that gives a reduction its order, which broadcast ones would get wrong."""
    order = _memory_order(partners.ndim, partners.shape[-1])
    return iota(partners.shape, strides_in_order(partners.shape, order))


def _kind_of(p: float) -> str:
    return {0: "count", 1: "sum", 2: "euclidean", math.inf: "max"}.get(p, "power")


@triton.jit
def _term(walk, x, y, p, KIND: tl.constexpr):
    gap = tl.abs(x - y)
    if KIND == "count":
        gap = tl.where(gap > 0, 1, gap)
    elif KIND == "count NaN as a difference":
        gap = (gap != 0).to(gap.dtype)
    elif KIND == "euclidean":
        gap *= gap
    elif KIND == "power":
        gap = libdevice.pow(gap, p)
    elif KIND == "max of numbers":
        gap = tl.where(gap == gap, gap, 0)
    return gap


@triton.jit
def _root(total, exponent):
    return libdevice.pow(total, exponent)


def _distances(points: Array, partners: Array, p: float, skips_nan: bool) -> Array:
    """`partners` has a row of them for each point. With `skips_nan` the maximum norm ignores NaN."""
    kind, out = _kind_of(p), empty(partners.shape[:-1], points.dtype)
    finish = {"euclidean": square_root, "power": _root}.get(kind)
    reduction = Reduction(larger if kind == "max" else plus, [0], [out.dtype], _term, finish)
    term = "max of numbers" if kind == "max" and skips_nan else kind
    if kind == "count" and not on_cpu():  # On a CPU, stock's count becomes NaN instead.
        term = "count NaN as a difference"
    operands = _walk(partners), points.unsqueeze(-2), partners, float(p), term
    reduce(reduction, out, operands, [partners.ndim - 1], [1 / p] if kind == "power" else [])
    return out


@triton.jit
def _gradient_term(walk, x, y, grad, distance, p, KIND: tl.constexpr):
    gap = x - y
    sign = tl.where(gap > 0, 1, tl.where(gap < 0, -1, gap))
    if KIND == "sum":
        term = grad * sign
    elif KIND == "max":
        term = grad * sign * (tl.abs(gap) == distance).to(gap.dtype)
    elif KIND == "euclidean":
        term = tl.where(distance == 0, 0, grad * gap / distance)
    else:
        slope = libdevice.pow(tl.abs(gap) / distance, p - 1)
        term = tl.where((distance == 0) | (gap == 0), 0, grad * sign * slope)
    return term


def _gradient(points: Array, partners: Array, grad: Array, distances: Array, p: float) -> Array:
    out = empty(with_size(partners.shape, partners.ndim - 2), points.dtype)
    if p == 0:
        return fill(out, 0)
    per_pair = grad.unsqueeze(-1), distances.unsqueeze(-1)
    operands = _walk(partners), points.unsqueeze(-2), partners, *per_pair, float(p), _kind_of(p)
    reduce(Reduction(plus, [0], [out.dtype], _gradient_term), out, operands, [partners.ndim - 2])
    return out


def _all_partners(points: Array, others: Array, p: float) -> Array:
    require(points.ndim >= 2 and others.ndim >= 2 and points.shape[-1] == others.shape[-1])
    require(points.dtype == others.dtype and p >= 0)
    batch = broadcast_shapes(points.shape[:-2], others.shape[:-2])
    others = dense_in_order(others, _memory_order(others.ndim, others.shape[-1]))
    return others.unsqueeze(-3).expand([*batch, points.shape[-2], *others.shape[-2:]])


@op("_cdist_forward", dtypes=WIDE_FLOATS)
def cdist(points: Array, others: Array, p: float, compute_mode: int | None) -> Array:
    """`torch.cdist` does not come here where it uses a matrix product."""
    require(compute_mode in (None, 0, 1, 2))
    return _distances(points, _all_partners(points, others, p), p, skips_nan=True)


@op("_cdist_backward", dtypes=WIDE_FLOATS)
def cdist_backward(grad: Array, points: Array, others: Array, p: float, distances: Array) -> Array:
    partners = _all_partners(points, others, p)
    if not partners.numel:
        return fill(empty_like(points), 0)
    require(grad.shape == distances.shape == partners.shape[:-1])
    require(grad.dtype == distances.dtype == points.dtype)
    return _gradient(points, partners, grad, distances, p)


def _followers(points: Array, count: int) -> Array:
    """For each point, the next `count` around the circle."""
    size, features = points.shape
    shape = 2 * size, features
    twice = empty(shape, points.dtype, strides_in_order(shape, _memory_order(2, features)))
    copy(twice.unflatten(0, [2, size]), points)
    step = twice.strides[0]
    return twice.as_strided([size, count, features], [step, step, twice.strides[1]], step)


def _places(shape: Sequence[int]) -> tuple[Array, Array, int]:
    """The operands of `_pair_index`, for each point and each of its followers."""
    return coordinate(shape, 0), iota(shape, [1, 1], start=1), shape[0]


@triton.jit
def _pair_index(point, follower, size):
    """Where `pdist` keeps a pair: it lists the upper triangle row by row."""
    follower = tl.where(follower < size, follower, follower - size)
    row, column = tl.minimum(point, follower).to(tl.int64), tl.maximum(point, follower)
    return ((row * (2 * size - row - 3)) >> 1) + column - 1


@triton.jit
def _store_pair(distance, point, follower, size, out_ptr, active):
    """Opposite points are met from both sides, and store the same distance."""
    tl.store(out_ptr + _pair_index(point, follower, size), distance, active)


@triton.jit
def _load_pair(point, follower, size, grad_ptr, distances_ptr, active):
    index = _pair_index(point, follower, size)
    return tl.load(grad_ptr + index, active), tl.load(distances_ptr + index, active)


def _count_pairs(points: Array, p: float) -> int:
    require(points.ndim == 2 and points.is_contiguous and p >= 0)
    return points.shape[0] * (points.shape[0] - 1) // 2


@op("_pdist_forward", dtypes=WIDE_FLOATS)
def pdist(points: Array, p: float) -> Array:
    out = empty([_count_pairs(points, p)], points.dtype)
    if out.numel:
        distances = _distances(points, _followers(points, points.shape[0] // 2), p, skips_nan=not on_cpu())
        for_each(_store_pair, distances.shape, distances, *_places(distances.shape), Pointer(out))
    return out


@op("_pdist_backward", dtypes=WIDE_FLOATS)
def pdist_backward(grad: Array, points: Array, p: float, distances: Array) -> Array:
    require(grad.shape == distances.shape == (_count_pairs(points, p),) and distances.is_contiguous)
    require(grad.dtype == distances.dtype == points.dtype)
    if not (grad.numel and points.numel):
        return full(points.shape, 0, points.dtype)
    shape = points.shape[0], points.shape[0] - 1
    per_pair = empty(shape, points.dtype), empty(shape, points.dtype)
    elementwise(_load_pair, per_pair, *_places(shape), Pointer(contiguous(grad)), Pointer(distances))
    return _gradient(points, _followers(points, shape[1]), *per_pair, p)
