"""Copies and conversions. torch's own kernels call them on a wrapped Python number too."""

from typing import Any

import torch

from ...dispatch.facts import Stated, states_facts
from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.dtypes import name_of
from ...plan.builder import require_own_device
from ...plan.number import Number
from ...templates import copying


def _conversion(source: Array | Number, target: torch.dtype | None) -> Stated:
    if isinstance(source, Number) or target is None or target == source.dtype:
        return {}
    return {"form": f"{name_of(source.dtype)} to {name_of(target)}"}


states_facts("copy_")(lambda out, source, *_: _conversion(source, out.dtype))
states_facts("_to_copy")(lambda x, *, dtype, **_: _conversion(x, dtype))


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
