"""Carries a view of one array over to another array of the same shape."""

from ..meta.array import Array
from ..meta.shapes import coalesce


def reindexed(array: Array, dense: Array, view: Array) -> Array | None:
    """What is to `array` as `view` is to `dense`; None if no strides give that.

    `view` lies within the memory of `dense`, which has no gaps, and the shape of `array`.
    """
    if (view.shape, view.strides, view.offset) == (dense.shape, dense.strides, dense.offset):
        return array
    order = dense.memory_order
    sizes, (steps, strides) = coalesce(
        [dense.shape[dim] for dim in order], [dense.permute(order).strides, array.permute(order).strides]
    )
    position = view.offset - dense.offset
    first = [position // step % size for size, step in zip(sizes, steps, strict=True)]
    lowest, highest, new_strides = list(first), list(first), []
    for size, stride in zip(view.shape, view.strides, strict=True):
        if size == 1 or stride == 0:
            new_strides.append(0)
            continue
        # Each dimension of the view must run along just one of those that are left after merging.
        dim = next(dim for dim, step in enumerate(steps) if step <= abs(stride))
        hops, rest = (1, 0) if stride == steps[dim] else divmod(stride, steps[dim])
        (highest if hops > 0 else lowest)[dim] += hops * (size - 1)
        if rest or lowest[dim] < 0 or highest[dim] >= sizes[dim]:
            return None
        new_strides.append(hops * strides[dim])
    return array.as_strided(view.shape, new_strides, sum(a * b for a, b in zip(first, strides, strict=True)))


def is_dense(array: Array) -> bool:
    """Whether it has each element of a stretch of memory once, from its first on."""
    return array.is_dense and all(stride >= 0 for stride in array.strides)
