"""Compares conv2d.py with torch, at sizes that do not fill the last block."""

import torch
from conv2d import conv2d

import gems  # noqa: F401  (lets Triton kernels run on the CPU)

device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
torch.manual_seed(0)
for x_shape, weight_shape in [((2, 3, 17, 19), (4, 3, 3, 3)), ((3, 2, 9, 11), (5, 2, 5, 5))]:
    x, weight = torch.randn(x_shape), torch.randn(weight_shape)
    actual = conv2d(x.to(device), weight.to(device)).cpu()
    torch.testing.assert_close(actual, torch.nn.functional.conv2d(x, weight), atol=1e-4, rtol=1e-4)
