"""The layout that a plan expects of a tensor, and what becomes of one that torch has laid out otherwise."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..meta.array import Array, Strides
from ..meta.declining import require
from ..meta.shapes import Shape

_ALIGNMENT = 16  # Kernels for GPUs are compiled for it.


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @property
    def may_overlap_itself(self) -> bool:
        return Array(None, self.shape, Strides(self.strides), self.dtype).may_overlap_itself


def walk_alike(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two sets of strides lead to the same elements."""
    return all(size == 1 or a == b for size, a, b in zip(shape, first, second, strict=True)) or 0 in shape


def is_aligned(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu or tensor.data_ptr() % _ALIGNMENT == 0


def conformed(tensor: torch.Tensor, layout: Layout, *, may_copy: bool = True) -> torch.Tensor:
    """The tensor, or else a copy with this layout."""
    shape, strides, dtype = layout
    require(tensor.shape == shape, "a shape other than was traced")
    is_plain = tensor.dtype is dtype and not tensor.is_neg()
    if (
        is_plain
        and is_aligned(tensor)
        and (tensor.stride() == strides or walk_alike(shape, tensor.stride(), strides))
    ):
        return tensor
    require(may_copy and not layout.may_overlap_itself, "a layout other than was traced")
    return torch.empty_strided(shape, strides, dtype=dtype, device=tensor.device).copy_(tensor.detach())
