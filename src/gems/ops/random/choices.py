"""Draws among categories, and permutations."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC, limits, opmath
from ...plan.builder import empty, on_cpu
from ...templates.copying import copy
from ...templates.elementwise import elementwise, for_each
from ...templates.outputs import sized
from ...templates.philox import BITS, Generator, sample, uniform_noise
from ..sorting.rows import as_rows, sort_rows
from ..sorting.selecting import select_rows

_MOST_CATEGORIES = 2**24  # torch's limit.


@triton.jit
def as_drawn(noise, unused, also_unused, DTYPE: tl.constexpr):
    return noise


@triton.jit
def _assert_distribution(least, greatest, active):
    is_valid = (least >= 0) & (greatest > 0) & (greatest < float("inf"))
    tl.device_assert(is_valid | ~active, "probabilities must be finite, not negative, and not all zero")


@triton.jit
def _gumbel_score(u, weight, unused, DTYPE: tl.constexpr):
    """The Gumbel-max trick: the category with the greatest log(weight) + Gumbel noise is a weighted draw.

    The best k are k draws without replacement (Kool, van Hoof and Welling, "Stochastic beams and where to
    find them", 2019). The noise is arranged so that a small `u` wins, because floats are densest there.
    """
    return libdevice.log(weight) - libdevice.log(-libdevice.log1p(-u))


@triton.jit
def _tickets(weight, greatest, scale):
    """Integers add up exactly in any order, so a weight of zero gets no share of the total."""
    return (libdevice.div_rn(weight, greatest) * scale).to(tl.int64)


@triton.jit
def _ticket_below(bits, total, unused, DTYPE: tl.constexpr):
    return tl.umulhi(bits, total.to(tl.uint64)).to(tl.int64)


def rows_of_weights(weights: Array, count: int, replacement: bool) -> Array:
    require(weights.ndim in (1, 2) and 0 < weights.shape[-1] <= _MOST_CATEGORIES)
    require(count > 0 and (replacement or count <= weights.shape[-1]))
    require(weights.numel, "empty tensor")
    return as_rows(weights, -1)


@op("multinomial", dtypes=FLOATS)
def multinomial(weights: Array, count: int, replacement: bool, *, generator: Generator) -> Array:
    rows = rows_of_weights(weights, count, replacement)
    least, greatest = call("aminmax", rows, dim=1, keepdim=True)
    for_each(_assert_distribution, least.shape, least, greatest)
    if replacement and count > 1:
        drawn = _with_replacement(rows, greatest, count, generator)
    else:
        scores = empty(rows.shape, opmath(rows.dtype))
        sample(_gumbel_score, uniform_noise(rows.dtype), generator, scores, rows)
        _, drawn = select_rows(scores, count, descending=True)
    return drawn.view(*weights.shape[:-1], count)


def _with_replacement(weights: Array, greatest: Array, count: int, generator: Generator) -> Array:
    """Inverts the distribution function: a uniform integer is looked up among the running sums of weights."""
    rows, size = weights.shape
    tickets = empty(weights.shape, torch.int64)
    elementwise(_tickets, tickets, weights, greatest, 2.0 ** (62 - size.bit_length()))
    ends = call("cumsum", tickets, 1)
    winners = sample(
        _ticket_below, BITS, generator, empty([rows, count], torch.int64), ends.narrow(1, size - 1, 1)
    )
    return call("searchsorted.Tensor", ends, winners, right=True)


@op("randperm.generator_out", dtypes=NUMERIC)
def randperm(n: int, *, generator: Generator, out: Array) -> Array:
    """Sorts random keys of 64 bits, among which ties are too rare to matter."""
    greatest = int(2 / torch.finfo(out.dtype).eps) if out.dtype in FLOATS else limits(out.dtype)[1]
    require(out.dtype in NUMERIC and 0 <= n <= greatest + 1)
    require(on_cpu() or out.dtype != torch.bfloat16, "dtype bfloat16")
    out = sized(out, [n], [1])
    _, order = sort_rows(sample(as_drawn, BITS, generator, empty([1, n], torch.int64)))
    return copy(out, order.view(n))
