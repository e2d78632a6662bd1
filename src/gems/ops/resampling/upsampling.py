"""The overloads behind `interpolate`, and their gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ...kernel.array import Array
from ...kernel.declining import require
from ...kernel.dtypes import FLOATS
from ...kernel.layouts import format_strides, suggested_format
from ...kernel.plan import empty, on_cpu
from ...kernel.registry import op
from . import taps
from .separable import resample
from .taps import Resizing, Taps


@dataclass(frozen=True)
class Interpolation:
    """Options are `align_corners`, then a scale for each axis."""

    rank: int
    make_taps: Callable[[Resizing], Taps]
    gradient_keeps_format: bool = True

    def forward(self, x: Array, size: list[int], *options: Any) -> Array:
        axes = [axis and self.taps(axis, False) for axis in self._axes(x.shape, size, options, x.dtype)]
        shape = (*x.shape[:2], *size)
        return resample(empty(shape, x.dtype, format_strides(shape, suggested_format(x))), x, axes)

    def backward(self, grad: Array, size: list[int], shape: list[int], *options: Any) -> Array:
        axes = self._axes(shape, size, options, grad.dtype)
        require(grad.shape == (*shape[:2], *size))
        layout = suggested_format(grad) if self.gradient_keeps_format else torch.contiguous_format
        out = empty(shape, grad.dtype, format_strides(shape, layout))
        return resample(out, grad, [axis and self.taps(axis, True).transposed() for axis in axes])

    def taps(self, axis: Resizing, for_gradient: bool) -> Taps:
        return self.make_taps(axis)

    def _axes(
        self, shape: Sequence[int], size: list[int], options: Sequence[Any], dtype: torch.dtype
    ) -> list[Resizing | None]:
        require(len(size) == self.rank == len(shape) - 2 and min(*shape[1:], *size) > 0)
        real = np.float64 if dtype == torch.float64 else np.float32
        align_corners, axes = len(options) > self.rank and options[0], []
        for inputs, outputs, scale in zip(shape[2:], size, options[-self.rank :], strict=True):
            require(scale is None or 0 < scale < 2**31)
            axis = Resizing(inputs, outputs, scale, align_corners, real)
            # Some of torch's kernels then copy, and some interpolate.
            require(inputs != outputs or align_corners or axis.step == 1, "a scale that keeps the size")
            axes.append(None if inputs == outputs else axis)
        return axes


@dataclass(frozen=True)
class Nearest(Interpolation):
    """There is no `align_corners` among the options."""

    shift: float = 0

    def taps(self, axis: Resizing, for_gradient: bool) -> Taps:
        single = replace(axis, real=np.float32)
        if not on_cpu():
            return taps.nearest_by_ranges(single, self.shift) if for_gradient else self.make_taps(single)
        # On a CPU torch picks among kernels that round in fp32 or fp64, and that may ignore the scale.
        variants = [single, axis]
        if axis.outputs == 2 * axis.inputs and not self.shift:
            variants.append(replace(single, scale=None))
        first, *others = map(self.make_taps, dict.fromkeys(variants))
        require(all(np.array_equal(first.indices, each.indices) for each in others), "torch's kernels disagree")
        return first


def _declare(name: str, mode: Interpolation, dtypes: frozenset[torch.dtype] = FLOATS) -> None:
    op(name, dtypes=dtypes)(mode.forward)
    op(f"{name}_backward", dtypes=FLOATS)(mode.backward)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _declare(f"upsample_{_linear}{_rank}d", Interpolation(_rank, taps.linear))
    for _name, _shift in (("upsample_nearest", 0), ("_upsample_nearest_exact", 0.5)):
        _mode = Nearest(_rank, partial(taps.nearest, shift=_shift), _rank == 2, _shift)
        _declare(f"{_name}{_rank}d", _mode, FLOATS | {torch.uint8})
_declare("upsample_bicubic2d", Interpolation(2, taps.cubic, gradient_keeps_format=False))
for _name, _shape, _radius in (("bilinear", taps.triangle, 1), ("bicubic", taps.keys, 2), ("lanczos", taps.lanczos, 3)):
    _filter = partial(taps.antialiased, shape=_shape, radius=_radius)
    _declare(f"_upsample_{_name}2d_aa", Interpolation(2, _filter, gradient_keeps_format=_name == "bilinear"))
