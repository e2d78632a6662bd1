"""Which outputs meet which inputs through which taps, along one axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...meta.array import Array


@dataclass(frozen=True)
class Walk:
    """`outputs[j]` meets, through `taps[t]`, the input `first + j * step + t * dilation`."""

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

    def walk(self, outputs: int) -> Walk:
        return Walk(range(outputs), range(self.size), -self.padding, self.stride, self.dilation)

    def transposed_walks(self, outputs: int) -> list[Walk]:
        """Outputs that lie a stride apart use the same taps, and so form a convolution of stride 1.

        Those that no tap reaches are left out.
        """
        common, walks = math.gcd(self.stride, self.dilation), []
        for phase in range(min(self.stride, outputs)):
            for tap in reversed(range(self.size)):
                first, rest = divmod(phase + self.padding - tap * self.dilation, self.stride)
                if not rest:
                    taps = range(tap, -1, -self.stride // common)
                    walks.append(
                        Walk(range(phase, outputs, self.stride), taps, first, 1, self.dilation // common)
                    )
                    break
        return walks


def margins_for(walks: Sequence[Walk], size: int) -> tuple[int, int]:
    return max(0, *(-walk.first for walk in walks)), max(0, *(walk.last + 1 - size for walk in walks))


def picked(array: Array, ranges: Sequence[range]) -> Array:
    """The ranges apply to the dimensions from the third on."""
    for dim, indices in enumerate(ranges, 2):
        array = array.narrow(dim, indices.start, len(indices), indices.step)
    return array


def patches(x: Array, walks: Sequence[Walk], margins: Sequence[tuple[int, int]]) -> Array:
    """Views (group, image, *padded pixel, channel) as (group, image, *output, *tap, channel)."""
    axes = list(zip(walks, margins, x.strides[2:-1], strict=True))
    return x.as_strided(
        [
            *x.shape[:2],
            *(len(walk.outputs) for walk in walks),
            *(len(walk.taps) for walk in walks),
            x.shape[-1],
        ],
        [
            *x.strides[:2],
            *(walk.step * stride for walk, _, stride in axes),
            *(walk.dilation * stride for walk, _, stride in axes),
            x.strides[-1],
        ],
        sum((walk.first + before) * stride for walk, (before, _), stride in axes),
    )
