"""Shapes are batch x channels in x side x channels out x kernel side x stride: layers of ResNet-50."""

import torch

from ..case import Case, PerDevice, Shapes, at_least

RESNET = Shapes(
    "8x64x56x64x3x1 8x256x56x64x1x1 | 8x3x224x64x7x2 8x128x56x128x3x2 8x512x7x512x3x1 3x17x37x29x3x1",
    "32x64x56x64x3x1 32x256x56x64x1x1 | 32x3x224x64x7x2 32x128x56x128x3x2 32x512x7x512x3x1 31x17x37x29x3x1",
)
CHANNELS_LAST = Shapes("8x192x28x192x3x1", "48x192x28x192x3x1 | 40x384x14x384x3x1 24x256x38x256x3x1")
DEPTHWISE = Shapes("8x192x28x7x1", "48x192x28x7x1 | 40x384x14x7x1 24x240x38x5x1")  # Without the channels out.
DTYPES = PerDevice("float32", "bfloat16 | float32")


def forward(make, n, c, side, k, r, stride):
    return [make(n, c, side, side), make(k, c, r, r), None, [stride] * 2, [r // 2] * 2]


def backward(make, n, c, side, k, r, step):
    x, weight, _, stride, padding = arguments = forward(make, n, c, side, k, r, step)
    gradient = make(*torch.conv2d(*arguments).shape)
    return [gradient, x, weight, None, stride, padding, [1, 1], False, [0, 0], 1, [True, True, False]]


def channels_last(make, *shape):
    x, weight, *options = forward(make, *shape)
    return [*(each.contiguous(memory_format=torch.channels_last) for each in (x, weight)), *options]


def depthwise(make, n, c, side, r, stride):
    x = make(n, c, side, side).contiguous(memory_format=torch.channels_last)
    return [x, make(c, 1, r, r), None, [stride] * 2, [r // 2] * 2, [1, 1], c]


def flops(passes):
    return lambda n, c, side, k, r, stride: passes * 2 * n * c * k * (r * -(-side // stride)) ** 2


gradients = torch.ops.aten.convolution_backward.default

CASES = [
    Case("conv2d", torch.conv2d, forward, RESNET, at_least(0.8, 0.6), flops(1), dtypes=DTYPES),
    Case("conv2d_backward", gradients, backward, RESNET, at_least(0.8, 0.6), flops(2), dtypes=DTYPES),
    Case(
        "conv2d_channels_last", torch.conv2d, channels_last, CHANNELS_LAST, at_least(None, 0.9), flops(1),
        dtypes=DTYPES, quick=False,
    ),
    Case("depthwise", torch.conv2d, depthwise, DEPTHWISE, at_least(None, 1.2), dtypes=DTYPES, quick=False),
]  # fmt: skip
