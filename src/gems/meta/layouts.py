"""The strides that torch gives a result."""

from collections.abc import Sequence

import torch

from .array import Array
from .declining import require
from .shapes import Shape, channels_last_order, contiguous_strides, strides_in_order


def looks_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the strides are ordered so, dense or not."""
    if len(shape) not in (4, 5) or strides[1] == 0:
        return False
    least = strides[1]
    for dim in reversed(channels_last_order(len(shape))):
        is_ambiguous = dim == 0 and least == strides[1]
        if shape[dim] == 0 or strides[dim] < least or is_ambiguous:
            return False
        least = strides[dim] * shape[dim]
    return True


def suggested_format(array: Array) -> torch.memory_format:
    """torch's `suggest_memory_format`."""
    if array.ndim not in (4, 5) or not looks_channels_last(array.shape, array.strides):
        return torch.contiguous_format
    return torch.channels_last if array.ndim == 4 else torch.channels_last_3d


def format_strides(shape: Sequence[int], memory_format: torch.memory_format) -> Shape:
    if memory_format == torch.contiguous_format:
        return contiguous_strides(shape)
    require(len(shape) == {torch.channels_last: 4, torch.channels_last_3d: 5}.get(memory_format))
    return _unpadded_strides(shape, channels_last_order(len(shape)))


def preserved_strides(array: Array) -> Shape:
    """Those of `empty_like`."""
    if array.is_dense:
        return tuple(array.strides)
    return strides_in_order(array.shape, _iteration_order(array.shape, [array.strides]))


def elementwise_strides(shape: Shape, operands: Sequence[Array], has_numbers: bool = False) -> Shape:
    """Those that torch's TensorIterator gives its output."""
    if not has_numbers and all(operand.shape == shape for operand in operands):
        if all(operand.is_contiguous for operand in operands):
            return contiguous_strides(shape)
        if len(shape) == 4 and all(operand.is_channels_last for operand in operands):
            return format_strides(shape, torch.channels_last)
        if all(operand.is_dense and operand.strides == operands[0].strides for operand in operands):
            return tuple(operands[0].strides)
    order = _iteration_order(shape, [operand.expand(shape).strides for operand in operands])
    return contiguous_strides(shape) if order == sorted(order) else _unpadded_strides(shape, order)


def _unpadded_strides(shape: Sequence[int], order: Sequence[int]) -> Shape:
    """As `strides_in_order`, but an empty dimension makes the strides outside it 0."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], step = step, step * shape[dim]
    return tuple(strides)


def _iteration_order(shape: Shape, strides: Sequence[Sequence[int]]) -> list[int]:
    """The order in which TensorIterator's `reorder_dimensions` puts the dimensions, outermost first.

    Two dimensions are ordered by their strides in the first operand that is broadcast along neither.
    """

    def compare(inner: int, outer: int) -> int:
        for own in strides:
            if own[inner] and own[outer]:
                if own[inner] != own[outer]:
                    return own[inner] - own[outer]
                if shape[inner] > shape[outer]:
                    return 1
        return 0

    # The comparison is no total order, so the result depends on this very insertion sort.
    order = list(reversed(range(len(shape))))
    for start in range(1, len(order)):
        moving = start
        for other in reversed(range(start)):
            verdict = compare(order[other], order[moving])
            if verdict < 0:
                break
            if verdict > 0:
                order[other], order[moving], moving = order[moving], order[other], other
    return order[::-1]
