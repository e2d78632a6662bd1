"""Where a pool's windows lie, and how its results are laid out."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ...dispatch.facts import Stated, channel_facts, states_facts
from ...meta.array import Array
from ...meta.declining import require
from ...meta.layouts import format_strides, suggested_format
from ...meta.shapes import Shape, cdiv, per_axis
from ...plan.builder import empty
from ..resampling.taps import Taps


class PoolAxis(NamedTuple):
    """Window `k` goes from `floor(k * step / denominator)` to `ceil((k * step + span) / denominator)`.

    Both ends count from the start of the padding. Only adaptive pools have a denominator other than 1.
    """

    inputs: int
    outputs: int
    step: int
    span: int
    denominator: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def max_taps(self) -> int:
        longest = cdiv(self.span, self.denominator) + bool(self.step % self.denominator)
        return cdiv(min(longest, self.inputs), self.dilation)

    @property
    def max_windows_per_input(self) -> int:
        return min(
            cdiv(self.span + self.denominator - math.gcd(self.step, self.denominator), self.step),
            self.outputs,
        )


def sliding(
    x: Array, rank: int, kernel: list[int], stride: list[int], padding: list[int], dilation: list[int],
    ceil_mode: bool,
) -> list[PoolAxis]:  # fmt: skip
    axes, options = [], [per_axis(each, rank) for each in (kernel, stride or kernel, padding, dilation)]
    for inputs, size, step, pad, spacing in zip(_sizes(x, rank), *options, strict=True):
        require(min(size, step, spacing) > 0 and 0 <= pad <= size // 2)
        span = (size - 1) * spacing + 1
        outputs = (inputs + 2 * pad - span + ceil_mode * (step - 1)) // step + 1
        outputs -= ceil_mode and (outputs - 1) * step >= inputs + pad
        require(outputs > 0 and max(span, step) < 2**30)
        axes.append(PoolAxis(inputs, outputs, step, span, 1, pad, spacing))
    return axes


@states_facts("max_pool2d_with_indices", "avg_pool2d")
def _facts(x: Array, kernel: list[int], stride: list[int], *_: Any) -> Stated:
    rows, columns = per_axis(kernel, 2)
    return {"window": rows * columns, "stride": max(stride or kernel), **channel_facts(x, dim=-3)}


states_facts("max_pool2d_with_indices_backward", "avg_pool2d_backward")(lambda grad, *rest: _facts(*rest))


def adaptive(x: Array, rank: int, size: Sequence[int]) -> list[PoolAxis]:
    require(len(size) == rank and min(size) >= 0)
    require(min(size), "empty tensor")
    return [
        PoolAxis(inputs, outputs, inputs, inputs, outputs)
        for inputs, outputs in zip(_sizes(x, rank), size, strict=True)
    ]


def _sizes(x: Array, rank: int) -> Shape:
    require(x.ndim in (rank + 1, rank + 2) and 0 not in x.shape[-rank - 1 :])
    return x.shape[-rank:]


def pooled_shape(x: Array, axes: Sequence[PoolAxis | Taps]) -> Shape:
    return (*x.shape[: -len(axes)], *(axis.outputs for axis in axes))


def result_format(x: Array, rank: int, keeps_format: bool) -> torch.memory_format:
    return suggested_format(x) if keeps_format and x.ndim == rank + 2 else torch.contiguous_format


def empty_in(layout: torch.memory_format, shape: Sequence[int], dtype: torch.dtype) -> Array:
    return empty(shape, dtype, format_strides(shape, layout))
