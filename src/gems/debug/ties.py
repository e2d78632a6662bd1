"""The ops with several right answers: among equal values, or among writes to one element."""

from typing import Any

import torch

from .calls import Call

_CHOOSING_OPS = ("topk", "sort", "kthvalue", "median", "nanmedian")


def is_other_right_answer(call: Call, ours: list[Any], theirs: list[Any]) -> bool:
    if writes := _writes(call):
        return _keeps_other_writes(*writes, ours[0], theirs[0])
    return _chooses_other_equals(call, ours, theirs)


def _writes(call: Call) -> tuple[torch.Tensor, torch.Tensor] | None:
    """For an op that overwrites elements by index: their row-major positions, and the value for each."""
    given = call.arguments()
    if given.get("accumulate") or given.get("reduce") or not isinstance(given.get("self"), torch.Tensor):
        return None

    def positions() -> torch.Tensor:
        return torch.arange(given["self"].numel(), device=given["self"].device).view(given["self"].shape)

    match call.overload.overloadpacket.__name__.strip("_"):
        case "index_put" | "index_put_impl":
            targets = torch.ops.aten.index(positions(), given["indices"])
            return targets, torch.broadcast_tensors(given["values"], targets)[0]
        case "scatter" if "src" in given:
            targets = positions().gather(given["dim"], given["index"])
            return targets, torch.atleast_1d(given["src"])[tuple(map(slice, targets.shape))]
        case "index_copy":
            return positions().index_select(given["dim"], given["index"]), given["source"]
        case "put":
            return positions().take(given["index"]), given["source"]
    return None


def _keeps_other_writes(
    targets: torch.Tensor, values: torch.Tensor, ours: torch.Tensor, theirs: torch.Tensor
) -> bool:
    """Whether each of our elements is torch's, or one of the values that were written to it."""
    targets, ours = targets.flatten(), ours.flatten()
    is_right = _is_equal(ours, theirs.flatten())
    is_right[targets[_is_equal(ours[targets], values.flatten().to(ours))]] = True
    return bool(is_right.all())


def _chooses_other_equals(call: Call, ours: list[Any], theirs: list[Any]) -> bool:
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
    return bool(_is_equal(a, b).all())


def _is_equal(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == b) | (a.isnan() & b.isnan())
