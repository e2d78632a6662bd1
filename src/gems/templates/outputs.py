"""Results that go into a tensor of the caller's: `out=`, and in-place forms."""

from collections.abc import Callable, Sequence

from ..meta.array import Array
from ..meta.declining import require
from ..plan.builder import active, guard_storage_size
from ..plan.steps import Alias, Allocate, Distinct, Resize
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
    builder, buffer = active.get(), out.buffer
    assert buffer
    guard_storage_size(out, 0, "out= of another shape")  # Resizing may move memory that the inputs share.
    for other, layout in builder.layouts.items():
        if other.is_argument and other is not buffer and layout.shape == out.shape:
            builder.guards.append(Distinct("overlapping output", buffer, other))
    builder.steps.insert(0, Resize(buffer))  # `deliver` may yet have an earlier step write there.
    return builder.add_buffer(buffer, shape, strides, out.dtype)


def deliver(result: Array, out: Array) -> Array:
    """Has the kernels write `result` straight into `out` if the layouts agree; copies it otherwise."""
    require(out.dtype == result.dtype, "out= of another dtype")
    builder, out = active.get(), sized(out, result.shape, result.strides)
    assert result.buffer and out.buffer
    whole = builder.layouts[result.buffer]
    is_whole = result.offset == 0 and result.span == whole.span and whole.dtype == out.dtype
    if is_whole and result.strides == out.strides and out.buffer.is_aligned:
        for position, step in enumerate(builder.steps):
            if isinstance(step, Allocate) and step.buffer is result.buffer:
                builder.steps[position] = Alias(step.buffer, out.as_strided(whole.shape, whole.strides))
                return out
    return copy(out, result)
