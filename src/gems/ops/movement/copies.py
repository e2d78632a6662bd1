"""Copies and conversions. torch's own kernels call them on a wrapped Python number too."""

from typing import Any

import torch

from ...dispatch.registry import op
from ...meta.array import Array
from ...plan.builder import require_own_device
from ...plan.number import Number
from ...templates import copying


@op("copy_", dynamic=["src"])
def copy_(out: Array, source: Array | Number, non_blocking: bool) -> Array:
    return copying.fill(out, source) if isinstance(source, Number) else copying.copy(out, source)


@op("clone")
def clone(x: Array, *, memory_format: torch.memory_format | None) -> Array:
    return copying.clone(x, memory_format=memory_format)


@op("_to_copy", dynamic=["self"])
def to_copy(
    x: Array | Number,
    *,
    dtype: torch.dtype | None,
    memory_format: torch.memory_format | None,
    non_blocking: bool,
    **options: Any,
) -> Array:
    require_own_device(**options)
    if isinstance(x, Number):
        return copying.full((), x, dtype or {bool: torch.bool, int: torch.int64}.get(x.kind, torch.float64))
    return copying.clone(x, dtype, memory_format)
