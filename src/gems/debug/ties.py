"""The ops that return values with their indices, and may choose any of several equal values."""

from typing import Any

import torch

from .calls import Call

_CHOOSING_OPS = ("topk", "sort", "kthvalue", "median", "nanmedian", "mode")


def is_other_right_answer(call: Call, ours: list[Any], theirs: list[Any]) -> bool:
    """Whether our values are torch's, and our indices lead to them, each to an element of its own."""
    given = call.arguments()
    if call.overload.overloadpacket.__name__ not in _CHOOSING_OPS or given.get("stable") or len(ours) != 2:
        return False
    source, dim = torch.atleast_1d(given["self"]), given.get("dim", -1)
    values, indices, expected = (
        each.unsqueeze(dim) if each.dim() < source.dim() else each for each in (*ours, theirs[0])
    )
    is_outside = (indices < 0) | (indices >= source.shape[dim])
    is_repeated = indices.sort(dim).values.diff(dim=dim) == 0
    if is_outside.any() or is_repeated.any() or not _equal(source.gather(dim, indices), values):
        return False
    if not given.get("sorted", True):
        values, expected = values.sort(dim).values, expected.sort(dim).values
    return _equal(values, expected)


def _equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(((a == b) | (a.isnan() & b.isnan())).all())
