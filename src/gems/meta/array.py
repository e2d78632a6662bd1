"""What a planner has in place of a tensor: a layout over memory that exists when the plan runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from .declining import require
from .shapes import Shape, channels_last_order, coalesce, contiguous_strides, with_size, wrap_dim


class ArgumentRef(NamedTuple):
    """Where a value stands among a call's arguments."""

    position: int
    item: int | None = None  # Its index, if that argument is a list.


@dataclass(eq=False)
class Buffer:
    """The memory of one tensor."""

    origin: ArgumentRef | torch.Tensor | None = None  # A table that the plan holds; None for a temporary.
    is_aligned: bool = True  # To 16 bytes.
    is_on_host: bool = False  # A CPU tensor in a call on another device.

    @property
    def is_argument(self) -> bool:
        return isinstance(self.origin, ArgumentRef)

    @property
    def is_temporary(self) -> bool:
        return self.origin is None


class Strides(tuple[int, ...]):
    """A kernel is compiled for which of these are -1, 0 or 1."""

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return Strides(item) if isinstance(key, slice) else item


@dataclass(frozen=True, eq=False)
class Array:
    """Its methods make views, as a tensor's do; strides may be negative.

    Without a buffer it holds no memory, and each element is its own offset.
    """

    buffer: Buffer | None
    shape: Shape
    strides: Strides
    dtype: torch.dtype
    offset: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """How many elements lie from its first in memory to its last."""
        reach = sum(abs(stride) * (size - 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return reach + 1 if self.numel else 0

    @property
    def span_bytes(self) -> int:
        return self.span * self.dtype.itemsize

    @property
    def promotion(self) -> tuple[int, torch.dtype]:
        return int(not self.shape), self.dtype

    @property
    def is_contiguous(self) -> bool:
        return not self.numel or coalesce(self.shape, [self.strides])[1][0] in ((), (1,))

    @property
    def is_channels_last(self) -> bool:
        return self.ndim in (4, 5) and self.permute(channels_last_order(self.ndim)).is_contiguous

    @property
    def is_dense(self) -> bool:
        """Contiguous in some order of its dimensions."""
        return self.permute(self.memory_order).is_contiguous

    @property
    def memory_order(self) -> list[int]:
        return sorted(range(self.ndim), key=lambda dim: -abs(self.strides[dim]))

    @property
    def may_overlap_itself(self) -> bool:
        """False if each stride steps past all that the smaller ones reach. True is no proof."""
        reach = 0
        for dim in reversed(self.memory_order):
            if self.shape[dim] > 1 and abs(self.strides[dim]) <= reach:
                return self.numel > 0
            reach += abs(self.strides[dim]) * (self.shape[dim] - 1)
        return False

    def as_strided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> Array:
        """`skip` counts from this array's first element."""
        return Array(self.buffer, tuple(shape), Strides(strides), self.dtype, self.offset + skip)

    def bitcast(self, dtype: torch.dtype) -> Array:
        assert dtype.itemsize == self.dtype.itemsize
        return replace(self, dtype=dtype)

    def permute(self, order: Sequence[int]) -> Array:
        return self.as_strided([self.shape[dim] for dim in order], [self.strides[dim] for dim in order])

    def transpose(self, first: int = -2, second: int = -1) -> Array:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def movedim(self, source: int, destination: int) -> Array:
        order = list(range(self.ndim))
        order.insert(wrap_dim(destination, self.ndim), order.pop(source))
        return self.permute(order)

    def expand(self, shape: Sequence[int]) -> Array:
        added = len(shape) - self.ndim
        require(
            added >= 0 and all(old in (1, new) for old, new in zip(self.shape, shape[added:], strict=True))
        )
        kept = [self.strides[dim] * (size == shape[added + dim]) for dim, size in enumerate(self.shape)]
        return self.as_strided(shape, [0] * added + kept)

    def unsqueeze(self, dim: int) -> Array:
        dim = wrap_dim(dim, self.ndim + 1)
        stride = self.strides[dim] * self.shape[dim] if dim < self.ndim else 1
        return self.as_strided(
            (*self.shape[:dim], 1, *self.shape[dim:]), (*self.strides[:dim], stride, *self.strides[dim:])
        )

    def select(self, dim: int, index: int = 0) -> Array:
        dim = wrap_dim(dim, self.ndim)
        return self.as_strided(
            with_size(self.shape, dim), with_size(self.strides, dim), index * self.strides[dim]
        )

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> Array:
        dim = wrap_dim(dim, self.ndim)
        stride = self.strides[dim]
        return self.as_strided(
            with_size(self.shape, dim, length), with_size(self.strides, dim, stride * step), start * stride
        )

    def unflatten(self, dim: int, sizes: Sequence[int]) -> Array:
        dim = wrap_dim(dim, self.ndim)
        steps = [step * self.strides[dim] for step in contiguous_strides(sizes)]
        return self.as_strided(with_size(self.shape, dim, *sizes), with_size(self.strides, dim, *steps))

    def try_view(self, shape: Sequence[int]) -> Array | None:
        """None where the strides do not allow it."""
        assert math.prod(shape) == self.numel
        if self.is_contiguous:
            return self.as_strided(shape, contiguous_strides(shape))
        sizes, (steps,) = coalesce(self.shape, [self.strides])
        runs, strides, left, stride = list(zip(sizes, steps, strict=True)), [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.as_strided(shape, strides[::-1])

    def view(self, *shape: int) -> Array:
        viewed = self.try_view(shape)
        assert viewed, "these strides need `reshape`"
        return viewed


def iota(shape: Sequence[int], strides: Sequence[int] | None = None, start: int = 0) -> Array:
    """`start` plus each element's offset under `strides`; by default its position in `shape`."""
    steps = Strides(contiguous_strides(shape) if strides is None else strides)
    return Array(None, tuple(shape), steps, torch.int64, start)


def coordinate(shape: Sequence[int], dim: int) -> Array:
    """Each element's index along `dim`."""
    return iota(shape, [int(k == dim % len(shape)) for k in range(len(shape))])
