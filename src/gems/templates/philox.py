"""Random numbers from Philox4x32-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).

Philox turns a key and a counter into four random words, so elements are independent of each other. Each call
draws a fresh key from torch's generator, with torch's own kernel. So seeds, saved states and CUDA graphs work
as they do in torch. An element's value depends on the key and its position alone.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..language import libdevice
from ..language.blocks import store, widen
from ..meta.array import Array
from ..meta.shapes import cdiv
from ..plan.builder import draw_seed
from ..plan.launch import launch, tiles
from ..plan.values import Argument
from .copying import copy, empty_like

Generator = Argument | None


@triton.jit
def _unit32(word):
    """Strictly between 0 and 1: the factor is just below 2^-31."""
    return ((word >> 1) | 1).to(tl.int32).to(tl.float32) * 4.6566127342e-10


@triton.jit
def _wide(high, low):
    return (high.to(tl.uint64) << 32) | low.to(tl.uint64)


@triton.jit
def _unit64(high, low):
    return ((_wide(high, low) >> 11) | 1).to(tl.int64).to(tl.float64) * 2.0**-53


@triton.constexpr_function
def _coefficient(power):
    return (-1) ** (power // 2) / math.factorial(power)


@triton.jit
def _taylor(square, FIRST: tl.constexpr):
    """cos(x), or sin(x) / x, to fp32's precision within a quarter turn, where no range needs reducing."""
    total = tl.full(square.shape, _coefficient(12 + FIRST), square.dtype)
    for power in tl.static_range(10 + FIRST, -1, -2):
        total = tl.fma(total, square, tl.full((), _coefficient(power), square.dtype))
    return total


@triton.jit
def _box_muller(u, v):
    """Two normal numbers from two uniform ones (Box and Muller, 1958).

    The sine and cosine come from those of half the angle, which is small enough for a short series.
    """
    radius, half = libdevice.sqrt(-2 * libdevice.log(u)), (v - 0.5) * 3.141592653589793
    if half.dtype == tl.float64:
        cosine, sine = libdevice.cos(half), libdevice.sin(half)
    else:
        cosine, sine = _taylor(half * half, 0), half * _taylor(half * half, 1)
    return radius * (cosine * cosine - sine * sine), radius * (2 * sine * cosine)


@triton.jit
def _uniform32(a, b, c, d):
    return _unit32(a), _unit32(b), _unit32(c), _unit32(d)


@triton.jit
def _uniform64(a, b, c, d):
    return _unit64(a, b), _unit64(c, d)


@triton.jit
def _normal32(a, b, c, d):
    return _box_muller(_unit32(a), _unit32(b)) + _box_muller(_unit32(c), _unit32(d))


@triton.jit
def _normal64(a, b, c, d):
    return _box_muller(_unit64(a, b), _unit64(c, d))


@triton.jit
def _bits64(a, b, c, d):
    return _wide(a, b), _wide(c, d)


class Noise(NamedTuple):
    draw: JITFunction  # From one counter's four words.
    numbers: int  # That one draw gives.


BITS = Noise(_bits64, 2)


def uniform_noise(dtype: torch.dtype) -> Noise:
    return Noise(_uniform64, 2) if dtype == torch.float64 else Noise(_uniform32, 4)


def normal_noise(dtype: torch.dtype) -> Noise:
    return Noise(_normal64, 2) if dtype == torch.float64 else Noise(_normal32, 4)


@triton.jit
def _element(operand, position, active):
    return widen(tl.load(operand + position, active)) if operand.dtype.is_ptr() else operand


@triton.jit
def _sample(
    key_ptr, outputs, first, second, size, share,
    FORMULA: tl.constexpr, DRAW: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A counter yields several values, which go `share` elements apart so that each store is contiguous."""
    counter = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    a, b, c, d = tl.randint4x(tl.load(key_ptr), counter)
    noise = DRAW(a, b, c, d)
    for k in tl.static_range(len(noise)):
        position, active = k * share + counter, counter < tl.minimum(share, size - k * share)
        x, y = _element(first, position, active), _element(second, position, active)
        if len(outputs) == 1:
            store(outputs[0] + position, FORMULA(noise[k], x, y, outputs[0].dtype.element_ty), active)
        else:
            results = FORMULA(noise[k], x, y, outputs[0].dtype.element_ty)
            for j in tl.static_range(len(outputs)):
                store(outputs[j] + position, results[j], active)


def sample(
    formula: JITFunction, noise: Noise, generator: Generator, out: Array, first: Any = 0, second: Any = 0,
    *more_outputs: Array,
) -> Array:  # fmt: skip
    """Fills `out`, which it returns, with `formula(noise, first, second, out.dtype)`.

    The two parameters are numbers or arrays that broadcast. Further outputs have the layout of `out`.
    """
    if not out.is_dense:
        return copy(out, sample(formula, noise, generator, empty_like(out), first, second))
    if out.numel:
        config = tiles("sample")
        share = cdiv(out.numel, 16 * noise.numbers) * 16
        parameters = [
            _laid_out_like(out, each) if isinstance(each, Array) else each for each in (first, second)
        ]
        launch(
            _sample, cdiv(share, config["BLOCK"]), draw_seed(generator), [out, *more_outputs], *parameters,
            out.numel, share, formula, noise.draw, **config,
        )  # fmt: skip
    return out


def _laid_out_like(model: Array, array: Array) -> Array:
    array = array.expand(model.shape)
    return (
        array
        if array.permute(model.memory_order).is_contiguous
        else copy(empty_like(model, array.dtype), array)
    )
