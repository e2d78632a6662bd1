"""Operations on bits and on truth values."""

import torch
import triton
import triton.language as tl

from ...dispatch.pointwise import TO_BOOL, Expression, PromotionRule, pointwise
from ...meta.array import Array
from ...meta.dtypes import BITWISE, INTEGERS

BITS = PromotionRule(BITWISE)


@pointwise("bitwise_and", BITS)
@triton.jit
def bitwise_and(x, y):
    return x & y


@pointwise("bitwise_or", BITS)
@triton.jit
def bitwise_or(x, y):
    return x | y


@pointwise("bitwise_xor", BITS)
@triton.jit
def bitwise_xor(x, y):
    return x ^ y


@pointwise("logical_and", TO_BOOL)
@triton.jit
def logical_and(x, y):
    return (x != 0) & (y != 0)


@pointwise("logical_or", TO_BOOL)
@triton.jit
def logical_or(x, y):
    return (x != 0) | (y != 0)


@pointwise("logical_xor", TO_BOOL)
@triton.jit
def logical_xor(x, y):
    return (x != 0) ^ (y != 0)


@pointwise("logical_not", TO_BOOL)
@triton.jit
def logical_not(x):
    return x == 0


@triton.jit
def _invert(x):
    return ~x


@pointwise("bitwise_not", BITS)
def bitwise_not(x: Array) -> Expression:
    return Expression(
        logical_not if x.dtype == torch.bool else _invert, PromotionRule(BITWISE, mixes=False), [x]
    )


@triton.jit
def _is_too_far(count):
    return (count < 0) | (count >= count.dtype.primitive_bitwidth)


@pointwise("bitwise_left_shift __lshift__ __ilshift__", PromotionRule(INTEGERS))
@triton.jit
def left_shift(x, count):
    return tl.where(_is_too_far(count), 0, x << count)


@pointwise("bitwise_right_shift __rshift__ __irshift__", PromotionRule(INTEGERS))
@triton.jit
def right_shift(x, count):
    return tl.where(_is_too_far(count), -(x < 0).to(x.dtype), x >> count)
