"""Along one spatial axis: which input each output reads for each tap, or position in the filter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...meta.array import Array


@dataclass(frozen=True)
class ConvAxis:
    """`outputs[j]` multiplies `taps[t]` with the input `first + j * step + t * dilation`."""

    outputs: range
    taps: range
    first: int
    step: int
    dilation: int

    @property
    def last(self) -> int:
        return self.first + (len(self.outputs) - 1) * self.step + (len(self.taps) - 1) * self.dilation


@dataclass(frozen=True)
class Window:
    size: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def is_point(self) -> bool:
        return (self.size, self.stride, self.padding) == (1, 1, 0)

    def axis(self, outputs: int) -> ConvAxis:
        return ConvAxis(range(outputs), range(self.size), -self.padding, self.stride, self.dilation)

    def transposed_phases(self, outputs: int) -> list[ConvAxis]:
        """Outputs that lie a stride apart use the same taps, and so form a convolution of stride 1: a phase.

        Phases that no tap reaches are left out.
        """
        common, phases = math.gcd(self.stride, self.dilation), []
        for phase in range(min(self.stride, outputs)):
            for tap in reversed(range(self.size)):
                first, rest = divmod(phase + self.padding - tap * self.dilation, self.stride)
                if not rest:
                    taps = range(tap, -1, -self.stride // common)
                    phases.append(
                        ConvAxis(range(phase, outputs, self.stride), taps, first, 1, self.dilation // common)
                    )
                    break
        return phases


def padding_for(axes: Sequence[ConvAxis], size: int) -> tuple[int, int]:
    return max(0, *(-axis.first for axis in axes)), max(0, *(axis.last + 1 - size for axis in axes))


def select_ranges(array: Array, ranges: Sequence[range]) -> Array:
    """The ranges apply to the dimensions from the third on."""
    for dim, indices in enumerate(ranges, 2):
        array = array.narrow(dim, indices.start, len(indices), indices.step)
    return array


def select_phase(out: Array, weight: Array, axes: Sequence[ConvAxis]) -> tuple[Array, Array]:
    """The outputs that one phase writes, and the taps that it reads."""
    return select_ranges(out, [x.outputs for x in axes]), select_ranges(weight, [x.taps for x in axes])


def groups_last(x: Array) -> Array:
    """In the place of the one channel that each group has."""
    return x.transpose(0, -1).select(0)


def patches(x: Array, axes: Sequence[ConvAxis], padding: Sequence[tuple[int, int]]) -> Array:
    """Views (group, image, *padded pixel, channel) as (group, image, *output, *tap, channel)."""
    pixel_strides = x.strides[2:-1]
    output_strides = [axis.step * stride for axis, stride in zip(axes, pixel_strides, strict=True)]
    tap_strides = [axis.dilation * stride for axis, stride in zip(axes, pixel_strides, strict=True)]
    firsts = [axis.first + before for axis, (before, _) in zip(axes, padding, strict=True)]
    return x.as_strided(
        [
            *x.shape[:2],
            *(len(axis.outputs) for axis in axes),
            *(len(axis.taps) for axis in axes),
            x.shape[-1],
        ],
        [*x.strides[:2], *output_strides, *tap_strides, x.strides[-1]],
        sum(first * stride for first, stride in zip(firsts, pixel_strides, strict=True)),
    )
