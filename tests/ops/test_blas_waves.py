"""Products of the sizes for which a GPU's table has rows of their own."""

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


@pytest.mark.parametrize(
    ("m", "k", "n"), [(20, 2100, 70), (30, 300, 2200), (100, 2100, 1030), (300, 70, 250), (1100, 50, 1030)]
)
def test_a_layer_in_fp32(m, k, n):
    check(torch.addmm, make(n), make(m, k), make(n, k).T, served=["addmm.default", "mm.default"], grad=True)


@pytest.mark.parametrize("weights", [1, 3])
def test_a_batch_of_layers_in_fp32(weights):
    def layers(x, weight):
        return torch.bmm(x, weight.mT.expand(3, -1, -1))

    check(layers, make(3, 200, 70), make(weights, 150, 70), served="bmm.default")
