"""Shapes are batch x channels in x side x channels out x kernel side x stride: layers of ResNet-50."""

import torch

from ..case import Case, PerDevice, Shapes, at_least

RESNET = Shapes(
    "8x64x56x64x3x1 8x256x56x64x1x1 | 8x3x224x64x7x2 8x128x56x128x3x2 8x512x7x512x3x1 3x17x37x29x3x1",
    "32x64x56x64x3x1 32x256x56x64x1x1 | 32x3x224x64x7x2 32x128x56x128x3x2 32x512x7x512x3x1 31x17x37x29x3x1",
)
DTYPES = PerDevice("float32", "bfloat16 | float32")


def forward(make, n, c, side, k, r, stride):
    return [make(n, c, side, side), make(k, c, r, r), None, [stride] * 2, [r // 2] * 2]


def backward(make, n, c, side, k, r, step):
    x, weight, _, stride, padding = arguments = forward(make, n, c, side, k, r, step)
    gradient = make(*torch.conv2d(*arguments).shape)
    return [gradient, x, weight, None, stride, padding, [1, 1], False, [0, 0], 1, [True, True, False]]


def flops(passes):
    return lambda n, c, side, k, r, stride: passes * 2 * n * c * k * (r * -(-side // stride)) ** 2


gradients = torch.ops.aten.convolution_backward.default

CASES = [
    Case("conv2d", torch.conv2d, forward, RESNET, at_least(0.8, 0.6), flops(1), dtypes=DTYPES),
    Case("conv2d_backward", gradients, backward, RESNET, at_least(0.8, 0.6), flops(2), dtypes=DTYPES),
]
