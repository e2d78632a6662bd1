"""Rows that fit a tile, rows that take several steps, and rows so few that they are cut into parts."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import gems
from tests.support import DEVICE, check, check_raises, make

ROWS = [(37, 700), (5, 17_000), (2, 150_001)]
FORMATS = [torch.contiguous_format, torch.channels_last]
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="only there is torch's a composite")


def with_backward(name):
    return [f"{name}.default", f"{name}_backward.default"]


@pytest.mark.parametrize("shape, dim", [*((shape, 1) for shape in ROWS), ((3, 90, 300), 1)])
def test_softmax(shape, dim):
    served = ["_softmax.default", "_softmax_backward_data.default"]
    check(torch.softmax, make(*shape), dim, served=served, grad=True)


def test_a_softmax_gradient_is_as_accurate_as_torchs():
    def gradient(x, grad):
        return torch.autograd.grad(x.softmax(1), x, grad)[0]

    x, grad = make(20_000, 5).requires_grad_(), make(20_000, 5)
    exact, stock = gradient(x.double(), grad.double()), gradient(x, grad)
    with gems.use_gems(force=True), gems.record() as calls:
        ours = gradient(x, grad)
    assert calls.handled == {"_softmax.default": 1, "_softmax_backward_data.default": 1}
    assert (ours - exact).norm() < 1.5 * (stock - exact).norm()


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("row, has_bias", [((700,), True), ((3, 100), False)])
def test_layer_norm_of_many_rows(row, has_bias, dtype):
    x, weight, bias = (make(*shape, dtype=dtype) for shape in ((7, 19, *row), row, row))
    served = with_backward("native_layer_norm")
    check(F.layer_norm, x, row, weight, bias if has_bias else None, served=served, grad=True)


def test_layer_norm_of_rows_near_and_far_from_zero():
    """Each row's result is its own, whichever neighbours share its tile and need a second pass."""
    near = make(64, 24)
    mixed = near + torch.tensor([0, 4, 1e4, 0], device=DEVICE).repeat(16)[:, None]
    results = [check(F.layer_norm, x, [24], served="native_layer_norm.default") for x in (near, mixed)]
    assert torch.equal(results[0][::4], results[1][::4])


@on_cpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_rms_norm_is_one_kernel(dtype):
    x, weight = make(300, 70, dtype=dtype).t(), make(300, dtype=dtype)
    check(F.rms_norm, x, [300], weight, served=["gems.rms_norm", "gems.norm_backward"], grad=True)
    check(F.rms_norm, x.contiguous() / 1e4, [300], None, 1e-5, served="gems.rms_norm", grad=True)


@on_cpu
@pytest.mark.parametrize("order", [(0, 3, 2, 1), (1, 3, 2, 0), (2, 3, 0, 1)])
def test_rms_norm_of_permuted_images_that_are_not_channels_last(order):
    check(F.rms_norm, make(5, 5, 5, 5).permute(order), [5], served="gems.rms_norm")


@on_cpu
def test_rms_norm_keeps_torchs_corners():
    image = make(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    check(F.rms_norm, image, [5], served="mean.dim")
    check(F.rms_norm, make(2, 3, 4), [3, 4], make(3, 4), served="mean.dim")
    check_raises(F.rms_norm, make(3, 4), [4], make(5))
    check_raises(F.rms_norm, make(3, 4), [3])

    def derivatives(x):
        def norm(x):
            return F.rms_norm(x, [4])

        return (
            torch.autograd.functional.jacobian(norm, x, vectorize=True),
            torch.autograd.functional.hessian(lambda x: norm(x).sin().sum(), x),
            torch.func.jacfwd(norm)(x),
        )

    expected = derivatives(x := make(3, 4, dtype=torch.float64))
    with gems.use_gems(force=True), gems.record() as calls:
        torch.testing.assert_close(derivatives(x), expected)
    assert calls.handled["gems.rms_norm"] == 2


@on_cpu
@pytest.mark.parametrize("dtype, is_frozen", [(torch.bfloat16, False), (torch.float32, True)])
def test_rms_norm_lets_its_input_change_where_torch_does(dtype, is_frozen):
    x, weight = make(300, 70, dtype=dtype).requires_grad_(not is_frozen), make(70, dtype=dtype)

    def weight_gradient():
        hidden = x.clone()
        hidden += F.rms_norm(hidden, [70], weight.requires_grad_())
        return torch.autograd.grad(hidden.sum(), weight)

    expected = weight_gradient()
    with gems.use_gems("native_layer_norm", force=True), gems.record() as calls:
        torch.testing.assert_close(weight_gradient(), expected)
    assert calls.handled["gems.norm_backward"] == (not is_frozen)


@on_cpu
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_rms_norm_with_only_its_backward_pass_transformed():
    x, grads = make(3, 4, dtype=torch.float64).requires_grad_(), make(2, 3, 4, dtype=torch.float64)

    def derivatives():
        out = F.rms_norm(x, [4])

        def pull_back(grad):
            return torch.autograd.grad(out, x, grad, retain_graph=True)[0]

        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(pull_back(forward_ad.make_dual(*grads))).tangent
        return tangent, torch.vmap(pull_back)(grads)

    expected = derivatives()
    with gems.use_gems("native_layer_norm", force=True), gems.record() as calls:
        torch.testing.assert_close(derivatives(), expected)
    assert calls.handled["gems.rms_norm"] == 1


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
