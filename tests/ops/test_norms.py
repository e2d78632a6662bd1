"""Rows that fit a tile, rows that take several steps, and rows so few that they are cut into parts."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from tests.support import check, check_raises, make

ROWS = [(37, 700), (5, 17_000), (2, 150_001)]
FORMATS = [torch.contiguous_format, torch.channels_last]


def with_backward(name):
    return [f"{name}.default", f"{name}_backward.default"]


@pytest.mark.parametrize("shape, dim", [*((shape, 1) for shape in ROWS), ((3, 90, 300), 1)])
def test_softmax(shape, dim):
    served = ["_softmax.default", "_softmax_backward_data.default"]
    check(torch.softmax, make(*shape), dim, served=served, grad=True)


@pytest.mark.parametrize("length", [20, 150_001])
@pytest.mark.parametrize("name", ["_softmax", "_log_softmax", "_safe_softmax"])
def test_softmax_of_special_values(name, length):
    x = make(5, length)
    x[0], x[1, :-2], x[2, 3], x[3, -1], x[4] = -inf, -inf, inf, nan, torch.finfo(x.dtype).min
    arguments = () if name == "_safe_softmax" else (False,)
    check(getattr(torch.ops.aten, name), x, 1, *arguments, served=f"{name}.default")


@pytest.mark.parametrize("shape", [pytest.param(ROWS[0], marks=pytest.mark.quick), *ROWS[1:]])
def test_layer_norm(shape):
    x, row = make(*shape) + 100, shape[1:]
    check(F.layer_norm, x, row, make(*row), make(*row), served=with_backward("native_layer_norm"), grad=True)


def test_layer_norm_of_a_constant_is_zero():
    x = make(37, 1).expand(37, 700) * 1000.1
    assert not check(F.layer_norm, x, [700], served="native_layer_norm.default").any()


@pytest.mark.parametrize("height, memory_format", [(5, FORMATS[0]), (50, FORMATS[0]), (50, FORMATS[1])])
def test_group_norm(height, memory_format):
    x = make(3, 24, height, 21).contiguous(memory_format=memory_format)
    check(F.group_norm, x, 4, make(24), make(24), served=with_backward("native_group_norm"), grad=True)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize(
    "dtype, is_training", [(torch.float32, True), (torch.bfloat16, True), (torch.float32, False)]
)
def test_batch_norm_with_fp32_parameters(dtype, is_training, memory_format):
    x = (make(20, 24, 19, 21, dtype=dtype) + 30).contiguous(memory_format=memory_format).requires_grad_()
    weight, bias, running = make(24).requires_grad_(), make(24).requires_grad_(), [make(24), make(24, low=1)]

    def norm(*tensors):
        return torch.native_batch_norm(*tensors, is_training, 0.1, 1e-5)[0]

    check(norm, x, weight, bias, *running, served=with_backward("native_batch_norm"), grad=True)


def test_running_statistics_with_gaps():
    running = make(10)[::2], make(15, low=1)[::3]
    check(
        torch.native_batch_norm,
        make(8, 5),
        None,
        None,
        *running,
        True,
        0.3,
        1e-5,
        served="native_batch_norm.default",
    )


@pytest.mark.parametrize("dim, lengths", [(0, (40, 1, 1)), (2, (1, 1, 70))])
def test_weight_norm(dim, lengths):
    served = with_backward("_weight_norm_interface")
    check(torch._weight_norm, make(40, 30, 70), make(*lengths), dim, served=served, grad=True)


def test_parameters_of_the_wrong_size():
    check_raises(torch.native_layer_norm, make(3, 4), [4], make(5), None, 1e-5)
    check_raises(torch.native_layer_norm, make(3, 4), [3], None, None, 1e-5)
