"""Results that go into a tensor of the caller's: `out=`, and in-place forms."""

from collections.abc import Callable, Sequence

import torch

from ..meta.array import Array, Strides
from ..meta.declining import require
from ..plan.builder import active
from .copying import copy

# Takes a result and the `out=` for it, and declines where torch does more than store the one in the other.
OutCheck = Callable[[Array, Array], None]


def never_resized(result: Array, out: Array) -> None:
    require(out.shape == result.shape, "out= of another shape")


def laid_out_alike(result: Array, out: Array) -> None:
    require(not out.numel or out.strides == result.strides, "out= of other strides")


def sized(out: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """An empty `out` is given this layout. torch also resizes other ones, but with a warning."""
    if out.shape == tuple(shape):
        return out
    require(not out.numel, "out= of another shape")
    plan, resized = active.get(), Array(out.buffer, tuple(shape), Strides(strides), out.dtype)
    assert out.buffer
    # Resizing may move memory that the inputs share.
    tensor = out.buffer.tensor
    plan.decline_if(f"{tensor}.untyped_storage().nbytes()", "out= of another shape")
    for other, layout in plan.layouts.items():
        if other.is_argument and other is not out.buffer and layout.shape == out.shape:
            plan.decline_if(f"{tensor} is {other.tensor}", "overlapping output")
    plan.guards.append(plan.call(_resize, out, resized.span, resized.shape, tuple(strides)))
    plan.layouts[out.buffer] = resized
    return resized


def deliver(result: Array, out: Array) -> Array:
    """Has the kernels write `result` straight into `out` if the layouts agree; copies it otherwise."""
    require(out.dtype == result.dtype, "out= of another dtype")
    plan, out = active.get(), sized(out, result.shape, result.strides)
    assert result.buffer and out.buffer
    is_whole = result.offset == 0 and result.span == plan.layouts[result.buffer].span
    is_alike = result.strides == out.strides and out.buffer.is_aligned
    if not (
        result.buffer in plan.steps
        and is_whole
        and is_alike
        and plan.layouts[result.buffer].dtype == out.dtype
    ):
        return copy(out, result)
    whole = plan.layouts[result.buffer]
    tensor, view = result.buffer.tensor, plan.tensor(out.as_strided(whole.shape, whole.strides))
    plan.steps[plan.steps.index(result.buffer)] = f"{tensor}, {tensor}_at = {view}, {plan.address(out)}"
    return out


def _resize(tensor: torch.Tensor, span: int, shape: Sequence[int], strides: Sequence[int]) -> None:
    tensor.resize_(span).as_strided_(shape, strides)
