"""Half-precision products of the sizes for which a GPU's table has rows of their own."""

import pytest
import torch

from tests.support import DEVICE, check, make


@pytest.mark.skipif(DEVICE.type == "cpu", reason="stock takes seconds for each")
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(8, 300, 6150), (3, 1000, 70), (33, 512, 6144), (40, 5000, 90), (700, 520, 800), (1100, 272, 1030)],
)
def test_a_layer(m, k, n):
    bias, x, weight = (make(*shape, dtype=torch.bfloat16) for shape in ((n,), (m, k), (n, k)))
    check(torch.addmm, bias, x, weight.T, served=["addmm.default", "mm.default"], grad=True)
