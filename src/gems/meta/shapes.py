"""Arithmetic on shapes and dimensions. What torch would refuse is declined."""

from collections.abc import Sequence

from .declining import require
from .symbolic import maximum, minimum

Shape = tuple[int, ...]


def cdiv(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def next_power_of_2(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def fit(size: int, smallest: int, largest: int) -> int:
    """A block size that covers `size` if it can."""
    # Clamped first, so that a symbolic size gets no guard for a power of two that makes no difference.
    clamped = minimum(maximum(size, next_power_of_2(smallest + 1) // 2), largest)
    return max(smallest, min(next_power_of_2(clamped), largest))


def wrap_dim(dim: int, rank: int) -> int:
    """A 0-dim tensor has the dimension 0, or -1."""
    rank = max(rank, 1)
    require(-rank <= dim < rank)
    return dim % rank


def wrap_dims(dims: int | Sequence[int], rank: int) -> Shape:
    """Sorted."""
    wrapped = [wrap_dim(dim, rank) for dim in ([dims] if isinstance(dims, int) else dims)]
    require(len(set(wrapped)) == len(wrapped))
    return tuple(sorted(wrapped)) if rank else ()


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if size != 1:
                require(result[dim] in (1, size))
                result[dim] = size
    return tuple(result)


def with_size(shape: Sequence[int], dim: int, *sizes: int) -> Shape:
    """`shape` with `sizes`, of which there may be none, in the place of dimension `dim`."""
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def strides_in_order(shape: Sequence[int], order: Sequence[int]) -> Shape:
    """Dense strides; `order` lists the dimensions from the outermost in memory."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def contiguous_strides(shape: Sequence[int]) -> Shape:
    return strides_in_order(shape, range(len(shape)))


def channels_last_order(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def coalesce(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[Shape, list[Shape]]:
    """Drops dimensions of size 1, and merges neighbours that every operand walks evenly."""
    sizes: list[int] = []
    steps: list[list[int]] = []
    for dim, size in enumerate(shape):
        if size == 1:
            continue
        step = [own[dim] for own in strides]
        if sizes and steps[-1] == [stride * size for stride in step]:
            size *= sizes.pop()
            steps.pop()
        sizes.append(size)
        steps.append(step)
    return tuple(sizes), [tuple(step[k] for step in steps) for k in range(len(strides))]


def per_axis(values: int | Sequence[int], rank: int) -> Shape:
    """An option such as a stride, of which one value may stand for all axes."""
    values = (values,) if isinstance(values, int) else tuple(values)
    require(len(values) in (1, rank))
    return values * (rank // len(values))
