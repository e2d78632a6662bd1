"""A norm, or the greatest element, of each tensor."""

import torch

from ...kernel.array import Array
from ...kernel.declining import require
from ...kernel.dtypes import FLOATS
from ...kernel.registry import call, op


@op("_foreach_norm.Scalar", dtypes=FLOATS)
def norm(xs: list[Array], order: float, dtype: torch.dtype | None) -> list[Array]:
    require(xs and all(x.numel or (order > 0 and order < float("inf")) for x in xs))
    return [call("linalg_vector_norm", x, order, dtype=dtype) for x in xs]


@op("_foreach_max")
def greatest(xs: list[Array]) -> list[Array]:
    require(xs)
    return [call("max", x) for x in xs]
