"""What the losses that compare each element with its target share."""

from collections.abc import Sequence
from typing import Any

from triton.runtime.jit import JITFunction

from ...language.combiners import plus
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import opmath
from ...meta.shapes import broadcast_shapes
from ...plan.builder import empty
from ...plan.number import number
from ...templates.elementwise import elementwise
from ...templates.reduction import Reduction
from ..reductions.results import reduced
from ..reductions.sums import divided
from . import MEAN, NONE, SUM


def _require_alike(x: Array, operands: Sequence[Any], reduction: int) -> None:
    arrays = [each for each in operands if isinstance(each, Array)]
    require(reduction in (NONE, MEAN, SUM))
    require(all(each.dtype == x.dtype for each in arrays), "mixed dtypes")
    require(broadcast_shapes(*(each.shape for each in arrays)) == x.shape, "broadcast input")


def loss(formula: JITFunction, reduction: int, strides: Sequence[int], x: Array, *others: Any) -> Array:
    """`strides` are those of a result that is not reduced."""
    _require_alike(x, [x, *others], reduction)
    if reduction == NONE:
        out = empty(x.shape, x.dtype, strides)
        elementwise(formula, out, x, *others)
        return out
    total = Reduction(plus, [0], [opmath(x.dtype)], formula, divided)
    divisor = number(x.numel if reduction == MEAN else 1).to(opmath(x.dtype))
    return reduced(total, x.dtype, [x, *others], range(x.ndim), parameters=[divisor])


def gradient(
    formula: JITFunction, reduction: int, strides: Sequence[int] | None, grad: Array, x: Array, *others: Any
) -> Array:
    """The formula's first parameter is an element's share in the loss."""
    _require_alike(x, [grad, x, *others], reduction)
    out = empty(x.shape, x.dtype, strides)
    elementwise(formula, out, 1 / max(x.numel, 1) if reduction == MEAN else 1.0, grad, x, *others)
    return out
