"""Sums, differences and products."""

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ...kernel.declining import require
from ...kernel.dtypes import ALL, FLOATS
from ...kernel.number import Number, number
from ...kernel.pointwise import Expression, Operand, Rule, pointwise

ARITHMETIC = Rule(ALL, rounds_numbers=False)


@triton.jit
def _add(x, y):
    return x + y


@triton.jit
def _add_scaled(x, y, alpha):
    return tl.fma(y, alpha, x) if x.dtype.is_floating() else x + y * alpha


@triton.jit
def _sub(x, y):
    return x - y


@triton.jit
def _sub_scaled(x, y, alpha):
    return tl.fma(y, -alpha, x) if x.dtype.is_floating() else x - y * alpha


def _scaled(expression: Expression, formula: JITFunction, alpha: Number | float) -> Expression:
    if type(alpha) is int and alpha == 1:
        return expression
    kind = number(alpha).kind
    require(expression.common == torch.bool if kind is bool else kind is int or expression.common in FLOATS)
    return expression.using(formula, number(alpha))


@pointwise("add")
def add(x: Operand, y: Operand, alpha: Number | float = 1) -> Expression:
    return _scaled(Expression(_add, ARITHMETIC, [x, y]), _add_scaled, alpha)


@pointwise("sub")
def sub(x: Operand, y: Operand, alpha: Number | float = 1) -> Expression:
    require(x.promotion[1] != torch.bool and y.promotion[1] != torch.bool)
    return _scaled(Expression(_sub, ARITHMETIC, [x, y]), _sub_scaled, alpha)


@pointwise("mul", ARITHMETIC)
@triton.jit
def mul(x, y):
    return x * y
