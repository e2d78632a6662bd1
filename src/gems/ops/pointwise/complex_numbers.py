"""Complex tensors that are made from real ones."""

import torch
import triton
from triton.runtime.jit import JITFunction

from ...dispatch.pointwise import Expression, PromotionRule
from ...dispatch.registry import op
from ...language import libdevice
from ...meta.array import Array
from ...meta.dtypes import WIDE_FLOATS
from ...plan.builder import empty, host_call
from ...plan.values import Deferred
from ...templates.elementwise import elementwise


def _from_parts(formula: JITFunction, *operands: Array) -> Deferred:
    """The formula's two results are stored as interleaved real arrays."""
    expression = Expression(formula, PromotionRule(WIDE_FLOATS, mixes=False), operands)
    pairs = empty((*expression.shape, 2), expression.dtype, [*(2 * step for step in expression.strides), 1])
    elementwise(formula, [pairs.select(-1, 0), pairs.select(-1, 1)], *expression.arguments())
    return host_call(torch.view_as_complex, pairs)


@triton.jit
def _cartesian(real, imaginary):
    return real, imaginary


@op("complex", dtypes=WIDE_FLOATS, out=False)
def cartesian(real: Array, imaginary: Array) -> Deferred:
    return _from_parts(_cartesian, real, imaginary)


@triton.jit
def _polar(radius, angle):
    return radius * libdevice.cos(angle), radius * libdevice.sin(angle)


@op("polar", dtypes=WIDE_FLOATS, out=False)
def polar(radius: Array, angle: Array) -> Deferred:
    return _from_parts(_polar, radius, angle)
