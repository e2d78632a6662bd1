"""Evenly spaced numbers."""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...language import libdevice
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC, opmath
from ...meta.shapes import cdiv
from ...plan.builder import default_dtype, empty, on_cpu, require_own_device
from ...plan.number import Scalar, number
from ...templates.elementwise import elementwise
from ...templates.outputs import deliver


@triton.jit
def _stepped(position, start, step):
    return start + step * position.to(step.dtype)


@triton.jit
def _spaced(position, start, end, step, steps, base):
    """The second half counts back from `end`, so that both ends are exact."""
    is_early = position < steps // 2
    distance = tl.where(is_early, position, position + 1 - steps).to(step.dtype)
    value = tl.fma(distance, step, tl.where(is_early, start, end))
    if base is not None:
        value = libdevice.pow(tl.broadcast_to(base, value.shape), value)
    return value


@op("arange.start_step", "arange.start")
def arange(
    start: Scalar, end: Scalar, step: Scalar = 1, *, dtype: torch.dtype | None, **options: Any
) -> Array:
    require_own_device(**options)
    numbers: tuple[Any, ...] = start, end, step
    dtype = dtype or (default_dtype() if float in map(type, numbers) else torch.int64)
    fractions = [each for each in numbers if type(each) is float]  # The others may be symbolic sizes.
    require(dtype in NUMERIC and all(map(math.isfinite, fractions)))
    require(start <= end if step > 0 else step < 0 and start >= end)
    if dtype in FLOATS:
        count: Any = (float(end) - float(start)) / step
        exact = torch.float64 if on_cpu() and dtype == torch.float32 else opmath(dtype)
    else:
        require(all(each.is_integer() for each in fractions), "fractions for an integer dtype")
        first, last, stride = (int(each) if type(each) is float else each for each in numbers)
        count, exact = cdiv(last - first, stride), torch.int64
    require(count < 2**53)
    out = empty([math.ceil(count) if dtype in FLOATS else count], dtype)
    elementwise(_stepped, out, iota(out.shape), number(start).to(exact), number(step).to(exact))
    return out


@op("arange")
def arange_from_zero(end: Scalar, **options: Any) -> Array:
    return arange(0, end, **options)


@op("arange.start_out")
def arange_into(start: Scalar, end: Scalar, step: Scalar, *, out: Array) -> Array:
    return deliver(arange(start, end, step, dtype=out.dtype), out)


@op("linspace", "logspace")
def spaced(
    start: Scalar,
    end: Scalar,
    steps: int,
    base: float | None = None,
    *,
    dtype: torch.dtype | None,
    **options: Any,
) -> Array:
    """With a base, its powers."""
    require_own_device(**options)
    out = empty([steps], dtype or default_dtype())
    require(out.dtype in NUMERIC and math.isfinite(start) and math.isfinite(end))
    for bound in start, end:
        number(bound).to(out.dtype)  # torch refuses one that the dtype cannot hold.
    exact = opmath(out.dtype)
    if out.dtype not in FLOATS:
        require(on_cpu() or base is None, "truncated power, which depends on CUDA's version")
        exact = torch.float64 if on_cpu() else torch.float32
        if steps > 1 or base is None:
            start, end = int(start), int(end)
    if steps == 1:
        end = start
    elementwise(
        _spaced, out, iota(out.shape),
        *(number(each).to(exact) for each in (start, end, (end - start) / max(steps - 1, 1))), steps,
        None if base is None else number(base).to(exact),
    )  # fmt: skip
    return out


@op("linspace.out", "logspace.out")
def spaced_into(*arguments: Any, out: Array) -> Array:
    return deliver(spaced(*arguments, dtype=out.dtype), out)
