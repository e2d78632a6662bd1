"""Poisson counts: by inversion for small rates, else by Hörmann's transformed rejection (PTRS, 1993).

An element's random numbers come from its position and the number of its attempt, whatever the block.
"""

import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...language.blocks import store, widen
from ...meta.array import Array
from ...meta.dtypes import FLOATS
from ...meta.shapes import cdiv
from ...plan.builder import draw_seed, empty
from ...plan.launch import launch, tiles
from ...templates.copying import contiguous
from ...templates.elementwise import for_each
from ...templates.philox import Generator, uniform_noise
from ..pointwise.formulas import INF, PI, anywhere

_LEAST_FOR_REJECTION = tl.constexpr(10)


@triton.jit
def _uniform_pair(key, position, attempt, DRAW: tl.constexpr):
    zero = tl.zeros(position.shape, tl.uint32)
    low, high = position.to(tl.uint32), (position.to(tl.int64) >> 32).to(tl.uint32)
    a, b, c, d = tl.philox(key, low, high, zero + attempt.to(tl.uint32), zero)
    noise = DRAW(a, b, c, d)
    return noise[0], noise[1]


@triton.jit
def _by_inversion(rate, u, is_open):
    """Counts up until the distribution function reaches `u`, or no longer grows."""
    count, mass = tl.zeros_like(rate), libdevice.exp(-rate)
    total = mass
    is_open &= total < u
    while anywhere(is_open):
        count += is_open.to(rate.dtype)
        mass = tl.where(is_open, mass * rate / count, 0)
        is_open &= (total + mass < u) & (total + mass > total)
        total += mass
    return count


@triton.jit
def _log_mass(count, rate):
    """By Stirling's series, arranged so that the large terms cancel before they are rounded."""
    excess, inverse = count - rate, 1 / count
    series = inverse * (1 / 12 - inverse * inverse * (1 / 360 - inverse * inverse / 1260))
    deviance = count * libdevice.log1p(excess / rate) - excess
    return tl.where(count == 0, -rate, -deviance - 0.5 * libdevice.log(2 * PI * count) - series)


@triton.jit
def _by_rejection(rate, key, position, is_open, DRAW: tl.constexpr):
    """The names and constants are the paper's. Lanes that are not open keep their rate."""
    b = 0.931 + 2.53 * libdevice.sqrt(rate)
    a = -0.059 + 0.02483 * b
    inverse_alpha, v_r = 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    whole = libdevice.floor(rate)  # Added last, so that a large rate does not round the fraction away.
    count, attempt = rate, 0
    while anywhere(is_open):
        u, v = _uniform_pair(key, position, attempt, DRAW)
        u -= 0.5
        u_s = 0.5 - tl.abs(u)
        k = whole + libdevice.floor((2 * a / u_s + b) * u + (rate - whole + 0.43))
        is_under = libdevice.log(v * inverse_alpha / (a / (u_s * u_s) + b)) <= _log_mass(k, rate)
        is_possible = (k >= 0) & (u_s > 0) & ((u_s >= 0.013) | (v <= u_s))
        is_accepted = is_open & (((u_s >= 0.07) & (v <= v_r)) | (is_possible & is_under))
        count = tl.where(is_accepted, k, count)
        is_open &= ~is_accepted
        attempt += 1
    return count


@triton.jit
def _poisson(out_ptr, rates_ptr, key_ptr, size, DRAW: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr):
    position = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    rate, key = widen(tl.load(rates_ptr + position, position < size, 0)), tl.load(key_ptr)
    is_small = rate < _LEAST_FOR_REJECTION
    count = _by_rejection(rate, key, position, ~is_small & (rate < INF), DRAW)
    if anywhere(is_small):
        u, _ = _uniform_pair(key, position, tl.zeros((), tl.int32), DRAW)
        count = tl.where(is_small, _by_inversion(rate, u, is_small), count)
    store(out_ptr + position, count, position < size)


@triton.jit
def _assert_rate(rate, active):
    tl.device_assert((rate >= 0) | ~active, "a Poisson rate must not be negative")


@op("poisson", dtypes=FLOATS)
def poisson(rates: Array, generator: Generator) -> Array:
    out, config = empty(rates.shape, rates.dtype), tiles("poisson")
    if out.numel:
        for_each(_assert_rate, rates.shape, rates)
        launch(
            _poisson, cdiv(out.numel, config["BLOCK"]), out, contiguous(rates), draw_seed(generator),
            out.numel, uniform_noise(rates.dtype).draw, **config,
        )  # fmt: skip
    return out
