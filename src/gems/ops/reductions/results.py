"""What the planners of reductions share."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...meta.array import Array
from ...plan.builder import empty
from ...templates.reduction import Reduction, reduce, reduced_shape, shape_of

Dims = int | list[int] | None


def count_of(x: Array, dims: Sequence[int]) -> int:
    """How many elements go into each result."""
    return math.prod(x.shape[dim] for dim in dims)


def reduced(
    reduction: Reduction, dtype: torch.dtype, operands: Sequence[Any], dims: Sequence[int],
    keepdim: bool = False, parameters: Sequence[Any] = (),
) -> Array:  # fmt: skip
    out = empty(reduced_shape(shape_of(operands), dims, keepdim), dtype)
    reduce(reduction, out, operands, dims, parameters)
    return out
