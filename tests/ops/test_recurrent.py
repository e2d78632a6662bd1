"""The LSTM and GRU cells. torch has them only for GPUs; planned directly, they run on a CPU too."""

import pytest
import torch

from ..support import DEVICE, Maker, check
from .test_attention_back_ends import entry


def lstm(x, h, c, x_bias=0, h_bias=0):
    i, f, g, o = (x + x_bias + h + h_bias).chunk(4, 1)
    new_c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * new_c.tanh(), new_c


def gru(x, h, state, x_bias=0, h_bias=0):
    (xr, xz, xn), (hr, hz, hn) = (x + x_bias).chunk(3, 1), (h + h_bias).chunk(3, 1)
    z = (xz + hz).sigmoid()
    return (1 - z) * (xn + (xr + hr).sigmoid() * hn).tanh() + z * state


def inputs_of(gates, dtype, has_bias):
    """For the kernel, and in fp64 for the formula."""
    shapes = [(5, gates * 70), (5, gates * 70), (5, 70), *[(gates * 70,)] * (2 * has_bias)]
    inputs = [Maker(dtype)(*shape, low=-1, high=1) for shape in shapes]
    inputs[1] = inputs[1].t().contiguous().t()
    return inputs, [each.to(torch.float64, copy=True).requires_grad_() for each in inputs]


def assert_close(results, expected, dtype):
    """The backward pass reads activations that were rounded to `dtype`."""
    for result, exact in zip(results, expected, strict=True):
        assert result.dtype == dtype and result.is_contiguous()
        bound = 4 * torch.finfo(dtype).eps * exact.abs().max().item()
        torch.testing.assert_close(result.double(), exact, rtol=0, atol=bound)


VARIANTS = pytest.mark.parametrize(
    ("dtype", "has_bias"), [(torch.float32, True), (torch.float64, False), (torch.bfloat16, True)], ids=str
)


@VARIANTS
def test_an_lstm_cell_follows_its_formula(dtype, has_bias):
    inputs, wide = inputs_of(4, dtype, has_bias)
    new_h, new_c, workspace = entry("_thnn_fused_lstm_cell")(*inputs)
    expected = lstm(*wide)
    assert_close([new_h, new_c], expected, dtype)

    grad_h, grad_c = (Maker(dtype)(5, 70) for _ in range(2))
    backward = entry("_thnn_fused_lstm_cell_backward_impl")
    for grads in [(grad_h, grad_c), (grad_h, None), (None, grad_c)]:
        of_gates, of_c, of_bias = backward(*grads, inputs[2], new_c, workspace, has_bias)
        total = sum((out * grad).sum() for out, grad in zip(expected, grads, strict=True) if grad is not None)
        exact = torch.autograd.grad(total, wide, retain_graph=True)
        assert_close([of_gates, of_gates, of_c, *[of_bias] * (2 * has_bias)], exact, dtype)
        assert has_bias or of_bias is None


@VARIANTS
def test_a_gru_cell_follows_its_formula(dtype, has_bias):
    inputs, wide = inputs_of(3, dtype, has_bias)
    new_h, workspace = entry("_thnn_fused_gru_cell")(*inputs)
    expected, grad = gru(*wide), Maker(dtype)(5, 70)
    assert_close([new_h], [expected], dtype)

    gradients = entry("_thnn_fused_gru_cell_backward")(grad, workspace, has_bias)
    assert_close(gradients[: len(wide)], torch.autograd.grad(expected, wide, grad.double()), dtype)
    assert has_bias or gradients[3:] == (None, None)


def test_gates_of_another_size_are_left_to_torch():
    (x, h, state), _ = inputs_of(3, torch.float32, has_bias=False)
    with pytest.raises(NotImplementedError, match="invalid argument"):
        entry("_thnn_fused_lstm_cell")(x, h, state)


@pytest.mark.skipif(DEVICE.type != "cuda", reason="elsewhere torch writes the cells in other ops")
def test_torchs_cells_reach_the_kernels():
    make = Maker()

    def weights(gates):
        return [make(gates * 6, *shape, low=-0.3, high=0.3) for shape in [(4,), (6,), (), ()]]

    x, h, c = make(3, 4, low=-1, high=1), make(3, 6, low=-1, high=1), make(3, 6, low=-1, high=1)
    served = ["_thnn_fused_lstm_cell.default", "_thnn_fused_lstm_cell_backward_impl.default"]
    check(torch.lstm_cell, x, [h, c], *weights(4), served=served, grad=True)
    served = ["_thnn_fused_gru_cell.default", "_thnn_fused_gru_cell_backward.default"]
    check(torch.gru_cell, x, h, *weights(3), served=served, grad=True)
