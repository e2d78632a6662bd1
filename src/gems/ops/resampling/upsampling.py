"""The overloads behind `interpolate`, and their gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, HALVES
from ...meta.layouts import format_strides, suggested_format
from ...plan.builder import empty, on_cpu
from ...templates.determinism import decline_if_deterministic_on_gpu
from . import taps
from .separable import resample
from .taps import ResizeAxis, Taps


@dataclass(frozen=True)
class Interpolation:
    """Options are `align_corners`, where the op has it, then a scale for each axis."""

    rank: int
    make_taps: Callable[[ResizeAxis, bool], Taps]  # Also told whether they are for the gradient.
    gradient_keeps_format: bool = True
    has_halves_on_cpu: bool = True
    gradient_is_deterministic: bool = False  # In torch, on a GPU.

    def forward(self, x: Array, size: list[int], *options: Any) -> Array:
        axes = [
            self.make_taps(axis, False) if axis else None
            for axis in self._axes(x.shape, size, options, x.dtype)
        ]
        shape = (*x.shape[:2], *size)
        return resample(empty(shape, x.dtype, format_strides(shape, suggested_format(x))), x, axes)

    def backward(self, grad: Array, size: list[int], shape: list[int], *options: Any) -> Array:
        if not self.gradient_is_deterministic:
            decline_if_deterministic_on_gpu()
        axes = self._axes(shape, size, options, grad.dtype)
        require(grad.shape == (*shape[:2], *size))
        layout = suggested_format(grad) if self.gradient_keeps_format else torch.contiguous_format
        out = empty(shape, grad.dtype, format_strides(shape, layout))
        return resample(
            out, grad, [self.make_taps(axis, True).transposed() if axis else None for axis in axes]
        )

    def _axes(
        self, shape: Sequence[int], size: list[int], options: Sequence[Any], dtype: torch.dtype
    ) -> list[ResizeAxis | None]:
        require(len(size) == self.rank == len(shape) - 2 and min(*shape[1:], *size) > 0)
        require(self.has_halves_on_cpu or not (on_cpu() and dtype in HALVES))
        float_type = np.float64 if dtype == torch.float64 else np.float32
        align_corners, axes = len(options) > self.rank and options[0], []
        for inputs, outputs, scale in zip(shape[2:], size, options[-self.rank :], strict=True):
            require(scale is None or 0 < scale < 2**31)
            axis = ResizeAxis(inputs, outputs, scale, align_corners, float_type)
            # For a scale other than 1 that keeps the size, some of torch's kernels copy and some do not.
            require(inputs != outputs or align_corners or axis.step == 1, "a scale that keeps the size")
            axes.append(None if inputs == outputs else axis)
        return axes


def _nearest_taps(axis: ResizeAxis, for_gradient: bool, rank: int, shift: float) -> Taps:
    """torch's kernels round in different ways."""
    single = replace(axis, float_type=np.float32)
    if not on_cpu():
        return (taps.nearest_by_ranges if for_gradient else taps.nearest)(single, shift)
    is_doubled = axis.outputs == 2 * axis.inputs and not shift
    plain = taps.nearest(replace(single, scale=None) if is_doubled else single, shift)
    if for_gradient:
        return plain
    general = taps.nearest_to_centres(axis) if shift else taps.nearest(axis, 0)
    require(rank == 1 or np.array_equal(plain.indices, general.indices), "torch's kernels disagree")
    return general


def _symmetric(make_taps: Callable[..., Taps], *options: Any) -> Callable[[ResizeAxis, bool], Taps]:
    return lambda axis, for_gradient: make_taps(axis, *options)


def _antialiased(kernel: Callable[..., Any], radius: int, gradient_keeps_format: bool) -> Interpolation:
    make_taps = _symmetric(taps.antialiased, kernel, radius)
    return Interpolation(2, make_taps, gradient_keeps_format, has_halves_on_cpu=False)


def _declare(name: str, mode: Interpolation, dtypes: frozenset[torch.dtype] = FLOATS) -> None:
    op(name, dtypes=dtypes)(mode.forward)
    op(f"{name}_backward", dtypes=FLOATS)(mode.backward)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _declare(f"upsample_{_linear}{_rank}d", Interpolation(_rank, _symmetric(taps.linear)))
    for _name, _shift in (("upsample_nearest", 0), ("_upsample_nearest_exact", 0.5)):
        _taps = partial(_nearest_taps, rank=_rank, shift=_shift)
        _mode = Interpolation(_rank, _taps, gradient_keeps_format=_rank == 2, gradient_is_deterministic=True)
        _declare(f"{_name}{_rank}d", _mode, FLOATS | {torch.uint8})
_declare("upsample_bicubic2d", Interpolation(2, _symmetric(taps.cubic), False))
_declare("_upsample_bilinear2d_aa", _antialiased(taps.triangle, 1, True))
_declare("_upsample_bicubic2d_aa", _antialiased(taps.keys_cubic, 2, False))
_declare("_upsample_lanczos2d_aa", _antialiased(taps.lanczos, 3, False))
