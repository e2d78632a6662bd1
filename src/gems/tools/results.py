"""An op's results as the tuner and the benchmarks need them: their size, a copy, and a check."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..interop.torch_internals import tensors_in, tree_map_only

_TOLERANCES = {torch.float64: 1e-10, torch.float32: 5e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def bytes_moved(*trees: Any) -> int:
    """The least memory traffic for these inputs and outputs: each element once."""
    tensors = {tensor.data_ptr(): tensor for tensor in tensors_in(trees)}.values()
    return sum(min(t.numel() * t.element_size(), t.untyped_storage().nbytes()) for t in tensors)


def snapshot(result: Any) -> list[torch.Tensor]:
    """A copy that a later call cannot overwrite."""
    return [tensor.detach().clone() for tensor in tensors_in(result)]


def mismatch(actual: Any, call: Callable[..., Any], arguments: Sequence[Any]) -> str | None:
    """Why `actual` is not what `call` gives, if it is not. Call this with gems disabled.

    Where stock torch is itself far from its result in a wider dtype, gems may be twice as far.
    """
    ours, theirs = tensors_in(actual), tensors_in(call(*arguments))
    if [(t.shape, t.dtype) for t in ours] != [(t.shape, t.dtype) for t in theirs]:
        return "the shape or dtype differs from the reference"
    for position, (got, expected) in enumerate(zip(ours, theirs, strict=True)):
        tolerance = _TOLERANCES.get(got.dtype, 0.0)
        if (error := relative_error(got, expected)) <= tolerance:
            continue
        if got.is_floating_point() and math.isfinite(error):
            precise = tensors_in(call(*tree_map_only(torch.Tensor, _widened, arguments)))[position]
            if relative_error(got, precise) <= max(tolerance, 2 * relative_error(expected, precise)):
                continue
        cause = f"a relative error of {error:.2g}" if math.isfinite(error) else "other values"
        return f"output {position} has {'NaN' if got.isnan().any() and math.isinf(error) else cause}"
    return None


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest error of an element, relative to its size plus the typical size."""
    if torch.equal(actual, expected):
        return 0.0
    if not expected.is_floating_point():
        return math.inf
    wide = torch.promote_types(expected.dtype, torch.float32)
    actual, expected = actual.detach().to(wide), expected.detach().to(wide)
    size = expected.abs().nan_to_num(0.0, 0.0)
    errors = (actual - expected).abs() / (size + size.mean())
    errors = errors.masked_fill((actual == expected) | (actual.isnan() & expected.isnan()), 0.0)
    return float(errors.nan_to_num(math.inf, math.inf).max())


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    wider = torch.float32 if tensor.element_size() < 4 else torch.float64
    return tensor.detach().to(wider).requires_grad_(tensor.requires_grad)
