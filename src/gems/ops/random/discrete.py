"""Coin flips, dropout, counts and integers."""

import math

import torch
import triton
import triton.language as tl

from ...dispatch.redirects import redirect
from ...dispatch.registry import op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import decline, require
from ...meta.dtypes import FLOATS, NUMERIC, limits
from ...plan.builder import on_cpu
from ...plan.number import number
from ...templates.copying import clone, empty_like, fill
from ...templates.elementwise import for_each
from ...templates.philox import BITS, Generator, sample, uniform_noise


@triton.jit
def _bernoulli(u, p, unused, DTYPE: tl.constexpr):
    return u < p


@triton.jit
def _assert_probability(p, active):
    tl.device_assert((p >= 0) & (p <= 1) | ~active, "a probability must lie between 0 and 1")


@op("bernoulli_.float", "bernoulli_.Tensor")
def bernoulli_(out: Array, p: Array | float, *, generator: Generator) -> Array:
    if isinstance(p, Array):
        require(p.dtype in FLOATS and p.expand(out.shape))
        for_each(_assert_probability, p.shape, p)
        return sample(_bernoulli, uniform_noise(p.dtype), generator, out, p)
    require(0 <= p <= 1)
    return sample(_bernoulli, uniform_noise(torch.float32), generator, out, float(p))


@op("bernoulli", dtypes=FLOATS)
def bernoulli(p: Array, *, generator: Generator) -> Array:
    return bernoulli_(empty_like(p, memory_format=torch.contiguous_format), p, generator=generator)


@triton.jit
def _dropout(u, x, keep, DTYPE: tl.constexpr):
    is_kept = u < keep
    gain = tl.where(is_kept, libdevice.div_rn(tl.full((), 1, keep.dtype), keep), 0)
    return x * gain, is_kept  # A product, so that NaN stays.


@op("native_dropout", dtypes=FLOATS)
def native_dropout(x: Array, p: float, train: bool | None) -> tuple[Array, Array]:
    require(0 <= p <= 1)
    require(x.numel or not on_cpu(), "empty tensor")  # torch returns the input itself.
    mask = empty_like(x, torch.bool)
    if train is False:
        return clone(x), fill(mask, True)
    if p == 1 and not on_cpu():
        return fill(empty_like(x), 0), fill(mask, False)
    return sample(_dropout, uniform_noise(torch.float32), None, empty_like(x), x, 1.0 - p, mask), mask


@redirect("dropout", to="native_dropout.default", device_types=["cpu"])
def dropout(x: torch.Tensor, p: float, train: bool) -> torch.Tensor | None:
    """On a CPU torch would make three passes, and keep a mask of floats."""
    is_fusable = train and 0 < p < 1 and x.dtype in FLOATS and x.layout == torch.strided and x.numel() > 0
    return torch.native_dropout(x, p, train)[0] if is_fusable else None


@triton.jit
def _geometric(u, scale, unused, DTYPE: tl.constexpr):
    """The inverse of the distribution function."""
    return libdevice.ceil(libdevice.log(u) * scale)


@op("geometric_", dtypes=NUMERIC)
def geometric_(out: Array, p: float, *, generator: Generator) -> Array:
    require(0 < p < 1)
    scale = number(1 / math.log1p(-p)).to(torch.float64 if out.dtype == torch.float64 else torch.float32)
    return sample(_geometric, uniform_noise(out.dtype), generator, out, scale)


@triton.jit
def _integer(bits, low, count, DTYPE: tl.constexpr):
    """The high half of `bits * count` is uniform below `count`, with a bias of at most count / 2^64."""
    return tl.umulhi(bits, count.to(tl.uint64)).to(tl.int64) + low


@op("random_.from")
def random_from(out: Array, low: int, high: int | None, *, generator: Generator) -> Array:
    if high is None:
        decline("no upper bound")
    exact = int(2 / torch.finfo(out.dtype).eps) if out.dtype in FLOATS else 0
    least, greatest = (-exact, exact) if exact else limits(out.dtype)
    require(least <= low < high <= greatest + 1 and high - low < 2**63, "bounds that the dtype cannot hold")
    return sample(
        _integer, BITS, generator, out, number(low).to(torch.int64), number(high - low).to(torch.int64)
    )


@op("random_.to")
def random_to(out: Array, high: int, *, generator: Generator) -> Array:
    return random_from(out, 0, high, generator=generator)
