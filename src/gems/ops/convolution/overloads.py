"""aten's convolutions: what they accept, and how their results are laid out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...dispatch.facts import Stated, product_facts, states_facts
from ...dispatch.registry import call, op
from ...interop import torch_internals
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...meta.layouts import format_strides, suggested_format
from ...meta.shapes import Shape, contiguous_strides, per_axis
from ...plan.builder import active, empty, guard_setting, on_cpu
from ...templates.copying import contiguous
from ..blas.matmul import dot_precision
from .axes import Window
from .passes import convolve, weight_gradient

# What torch's choice of a library for a convolution depends on.
_CPU_LIBRARY_SETTINGS = (
    torch_internals.is_mkldnn_enabled,
    torch_internals.is_nnpack_enabled,
    torch.get_num_threads,
)


@dataclass
class Convolution:
    x: Array
    weight: Array
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int

    def __post_init__(self) -> None:
        x, weight, rank = self.x, self.weight, self.x.ndim - 2
        require(1 <= rank <= 3 and weight.ndim == x.ndim and weight.dtype == x.dtype)
        require(x.numel and weight.numel, "empty tensor")
        self.stride, self.padding, self.dilation, self.output_padding = (
            per_axis(each, rank) for each in (self.stride, self.padding, self.dilation, self.output_padding)
        )
        require(
            min(self.groups, *self.stride, *self.dilation) > 0 <= min(*self.padding, *self.output_padding)
        )
        require(weight.shape[0] % self.groups == 0)
        self.windows = list(map(Window, weight.shape[2:], self.stride, self.padding, self.dilation))
        inputs, outputs = weight.shape[1] * self.groups, weight.shape[0]
        if self.transposed:
            inputs, outputs = outputs, inputs
        self.shape = (x.shape[0], outputs, *map(self._length, self.windows, x.shape[2:], self.output_padding))
        require(x.shape[1] == inputs and min(self.shape) > 0)
        self.is_channels_last = self._is_channels_last()
        self.precision = self._precision()

    def _length(self, window: Window, size: int, extra: int) -> int:
        if not self.transposed:
            return (size + 2 * window.padding - window.reach) // window.stride + 1
        require(extra < max(window.stride, window.dilation))
        return (size - 1) * window.stride - 2 * window.padding + window.reach + extra

    def _precision(self) -> str:
        """torch's own depthwise kernels never use TF32. With cuDNN off, cuBLAS does the rest."""
        if on_cpu() or (1 < self.groups == self.x.shape[1] and not self.transposed):
            return "ieee"
        return dot_precision(self.x.dtype, like_cudnn=guard_setting(torch_internals.is_cudnn_enabled))

    def _is_channels_last(self) -> bool:
        """That depends on the library that torch would pick. It runs one dimension as two."""
        x, weight = self.x, self.weight
        stride, padding, dilation, extra = self.stride, self.padding, self.dilation, self.output_padding
        if x.ndim == 3:
            x = x if x.is_contiguous else x.as_strided(x.shape, contiguous_strides(x.shape))
            x, weight = x.unsqueeze(2), weight.unsqueeze(2)
            stride, padding, dilation, extra = (1, *stride), (0, *padding), (1, *dilation), (0, *extra)
        if suggested_format(x) == suggested_format(weight) == torch.contiguous_format:
            return False
        for setting in _CPU_LIBRARY_SETTINGS if on_cpu() else [torch_internals.is_cudnn_enabled]:
            guard_setting(setting)
        stand_ins = [
            torch.empty_strided(each.shape, tuple(each.strides), dtype=each.dtype, device=active.get().device)
            for each in (x, weight)
        ]
        options = (stride, padding, dilation, self.transposed, extra, self.groups)
        return torch_internals.convolution_format(*stand_ins, *options) != torch.contiguous_format

    def empty(self, shape: Shape) -> Array:
        if not self.is_channels_last:
            return empty(shape, self.x.dtype)
        if len(shape) == 3:
            return empty(shape, self.x.dtype, (shape[1] * shape[2], 1, shape[1]))
        layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
        return empty(shape, self.x.dtype, format_strides(shape, layout))

    def images(self, x: Array) -> Array:
        return x.unflatten(1, (self.groups, x.shape[1] // self.groups)).movedim(2, -1).transpose(0, 1)

    def filters(self, weight: Array) -> Array:
        return weight.unflatten(0, (self.groups, weight.shape[0] // self.groups)).movedim(2, -1)

    def apply(self, x: Array, shape: Shape, bias: Array | None, transposed: bool) -> Array:
        out, weight = self.empty(shape), self.filters(self.weight)
        weight = weight.transpose(1, -1) if transposed else weight
        convolve(self.images(out), self.images(x), weight, bias, self.windows, transposed, self.precision)
        return out


@states_facts("convolution")
def _facts(
    x: Array, weight: Array, bias: Any, stride: list[int], padding: list[int], dilation: list[int],
    transposed: bool, output_padding: list[int], groups: int, *_: Any,
) -> Stated:  # fmt: skip
    """A product for each group, with a row for about each position of the result."""
    require(x.ndim == weight.ndim >= 3 and stride and min(groups, *stride) > 0)
    window, step = math.prod(weight.shape[2:]), math.prod(per_axis(stride, x.ndim - 2))
    positions = math.prod(x.shape[2:]) if transposed else math.prod(x.shape[2:]) // step
    if transposed or groups == 1:
        kind = "transposed" if transposed else "dense"
    else:
        kind = "depthwise" if weight.shape[1] == 1 else "grouped"
    facts = product_facts(groups, x.shape[0] * positions, weight.shape[1] * window, weight.shape[0] // groups)
    return facts | {
        "form": f"{kind} {x.ndim - 2}d",
        "layout": "channels_last" if x.is_channels_last and not x.is_contiguous else "contiguous",
        "window": window, "stride": max(stride), "inner": positions, "row_length": x.shape[-1],
    }  # fmt: skip


states_facts("convolution_backward")(lambda grad, *rest: _facts(*rest))


@op("convolution", dtypes=FLOATS)
def convolution(
    x: Array, weight: Array, bias: Array | None, stride: list[int], padding: list[int], dilation: list[int],
    transposed: bool, output_padding: list[int], groups: int,
) -> Array:  # fmt: skip
    problem = Convolution(x, weight, stride, padding, dilation, transposed, output_padding, groups)
    require(not bias or (bias.shape, bias.dtype) == (problem.shape[1:2], x.dtype))
    return problem.apply(x, problem.shape, bias and contiguous(bias), transposed)


@op("convolution_backward", dtypes=FLOATS)
def convolution_backward(
    grad: Array, x: Array, weight: Array, bias_sizes: list[int] | None, stride: list[int], padding: list[int],
    dilation: list[int], transposed: bool, output_padding: list[int], groups: int, wanted: list[bool],
) -> tuple[Array | None, Array | None, Array | None]:  # fmt: skip
    problem = Convolution(x, weight, stride, padding, dilation, transposed, output_padding, groups)
    require((grad.shape, grad.dtype) == (problem.shape, x.dtype))
    x_grad = problem.apply(grad, x.shape, None, not transposed) if wanted[0] else None
    weight_grad = problem.empty(weight.shape) if wanted[1] else None
    if weight_grad:
        wide, narrow = map(problem.images, (grad, x) if transposed else (x, grad))
        weight_gradient(problem.filters(weight_grad), wide, narrow, problem.windows, problem.precision)
    bias_grad = call("sum.dim_IntList", grad, [0, *range(2, grad.ndim)]) if wanted[2] else None
    return x_grad, weight_grad, bias_grad


@op("_conv_depthwise2d", dtypes=FLOATS, out=False)
def conv_depthwise2d(
    x: Array, weight: Array, kernel_size: list[int], bias: Array | None, stride: list[int],
    padding: list[int], dilation: list[int],
) -> Array:  # fmt: skip
    require(not on_cpu(), "torch has it only for GPUs")
    require(x.ndim == 4 and weight.shape[1:] == (1, *kernel_size))
    problem = Convolution(x, weight, stride, padding, dilation, False, [0], x.shape[1])
    require(not bias or (bias.shape, bias.dtype) == (problem.shape[1:2], x.dtype))
    problem.is_channels_last = False
    return problem.apply(x, problem.shape, bias and contiguous(bias), False)
