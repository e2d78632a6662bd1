"""Loss scaling, fake quantisation and CTC, beyond what the conformance suite compares."""

import math

import pytest
import torch
import torch.nn.functional as F

import gems

from ..support import DEVICE, check, check_raises, make, tensor

aten = torch.ops.aten


def test_a_grad_scaler_skips_and_grows_as_torchs_does():
    def train():
        weight = tensor([1.0, -2.0]).requires_grad_()
        optimiser = torch.optim.SGD([weight], lr=0.125)
        scaler, history = torch.amp.GradScaler(DEVICE.type, 64.0, growth_interval=2), []
        for factor in (1, 1, math.inf, 1, math.nan, 1, 1):
            optimiser.zero_grad()
            scaler.scale(weight.square().sum() * factor).backward()
            scaler.step(optimiser)
            scaler.update()
            history.append((scaler.get_scale(), weight.tolist(), weight.grad._version))
        return history

    names = ["_amp_foreach_non_finite_check_and_unscale_.default", "_amp_update_scale_.default"]
    with gems.use_gems(only=names, force=True), gems.record() as calls:
        history = train()
    assert calls.handled == dict.fromkeys(names, 7)
    assert history == train() and [scale for scale, *_ in history] == [64, 128, 64, 64, 32, 32, 64]


def test_fake_quantisation_saturates():
    """Per channel, torch's CPU kernel overflows an integer, and on x86 sends a huge value to the bottom."""
    x = tensor([[math.inf, 1e30, -math.inf, math.nan, 0.25, 0.75]])
    with gems.use_gems(force=True), gems.record() as calls:
        whole = aten.fake_quantize_per_tensor_affine_cachemask(x, 0.5, 1, -8, 7)
        by_channel = aten.fake_quantize_per_channel_affine_cachemask(
            x, tensor([0.5]), tensor([1], torch.int32), 0, -8, 7
        )
    assert calls.handled["fake_quantize_per_tensor_affine_cachemask.default"]
    assert calls.handled["fake_quantize_per_channel_affine_cachemask.default"]
    for values, mask in (whole, by_channel):
        assert values.tolist() == [[3, 3, -4.5, -4.5, 0, 1]] and mask.tolist() == [[False] * 4 + [True] * 2]


def near_ties(scale):
    return (torch.arange(-300, 300, device=DEVICE) + 0.5) * scale


@pytest.mark.parametrize("zero_points", [torch.int32, torch.float32], ids=str)
def test_values_near_a_tie_go_torchs_way(zero_points):
    scales, served = make(40, low=0.01, high=0.3), "fake_quantize_per_channel_affine_cachemask.default"
    arguments = near_ties(scales[:, None]), scales, make(40, dtype=torch.int32).to(zero_points), 0, -128, 127
    check(torch.fake_quantize_per_channel_affine, *arguments, served=served, exact=True)


def test_a_learnt_scale_gets_torchs_gradient_near_ties():
    scales, zero_points = make(40, low=0.01, high=0.3), make(40)
    x, backward = near_ties(scales[:, None]), aten._fake_quantize_learnable_per_channel_affine_backward
    arguments = torch.ones_like(x), x, scales, zero_points, 0, -128, 127
    with gems.use_gems(force=True), gems.record() as calls:
        ours = backward(*arguments)
    assert calls.handled["_fake_quantize_learnable_per_channel_affine_backward.default"]
    # One tie that went the other way would change a scale's gradient by 1.
    torch.testing.assert_close(ours, backward(*arguments), rtol=1e-5, atol=0.02)


def test_a_zero_point_out_of_range_raises_and_leaves_the_device_usable():
    arguments = make(2, 3), tensor([0.1, 0.2]), tensor([0, 9], torch.int32), 0, -8, 7
    check_raises(torch.fake_quantize_per_channel_affine, *arguments)


def ctc_inputs():
    return make(20, 3, 5, low=-2, high=2), make.index(4, 3, 6) + 1, tensor([20, 13, 17]), tensor([6, 2, 0])


def test_the_ctc_overloads_for_tensors_of_lengths_reach_the_kernels():
    logits, *others = ctc_inputs()
    served = ["_ctc_loss.default", "_ctc_loss_backward.default"]
    check(
        lambda x: aten._ctc_loss.Tensor(x.log_softmax(2), *others)[0], logits, served=served, grad=True,
        fallbacks=["tensors on several devices"],
    )  # fmt: skip


@pytest.mark.parametrize("name", ["_ctc_loss.default", "_ctc_loss_backward.default"])
def test_either_pass_of_ctc_may_be_torchs(name):
    logits, *others = ctc_inputs()
    logits = logits.double().requires_grad_()

    def gradient():
        return torch.autograd.grad(F.ctc_loss(logits.log_softmax(2), *others), logits)

    with gems.use_gems(only=name, force=True), gems.record() as calls:
        actual = gradient()
    assert calls.handled == {name: 1}
    torch.testing.assert_close(actual, gradient(), rtol=0, atol=1e-12)
