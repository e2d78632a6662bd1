"""Gives a function's operands, Python numbers among them, the types that it takes."""

from collections.abc import Sequence
from typing import Any

import triton.language as tl


def as_tensor(operand: Any, dtype: tl.dtype, semantic: Any) -> tl.tensor:
    if isinstance(operand, tl.tensor):
        return semantic.cast(operand, dtype)
    # Not through `to_tensor`, which would round to fp32 on the way and drop the sign of a zero.
    number = getattr(operand, "value", operand)
    make = getattr(semantic.builder, f"get_{dtype.name}")
    return tl.tensor(make(float(number) if dtype.is_floating() else number), dtype)


def broadcast(tensors: Sequence[tl.tensor], semantic: Any) -> list[tl.tensor]:
    first, *rest = tensors
    for other in rest:
        first, _ = semantic.broadcast_impl_value(first, other)
    return [first, *(semantic.broadcast_impl_value(first, other)[1] for other in rest)]


def as_floats(operands: Sequence[Any], semantic: Any) -> list[tl.tensor]:
    """All in one shape, and in fp64 if any is, else fp32."""
    is_double = any(isinstance(x, tl.tensor) and x.dtype.is_fp64() for x in operands)
    return broadcast(
        [as_tensor(x, tl.float64 if is_double else tl.float32, semantic) for x in operands], semantic
    )
