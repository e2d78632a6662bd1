"""Batches that are summed in parts, ignored targets, and values out of range."""

from math import inf

import pytest
import torch
import torch.nn.functional as F

from tests.support import DEVICE, check, check_raises, make, tensor

NLL = ["nll_loss_forward.default", "nll_loss_backward.default"]
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="a failed assertion ends a GPU's context")


@pytest.mark.parametrize("reduction", ["none", pytest.param("mean", marks=pytest.mark.quick)])
def test_nll_loss(reduction):
    x, target = make(70_000, 5, high=0).requires_grad_(), make.index(5, 70_000)
    check(F.nll_loss, x, target, make(5, low=1), ignore_index=2, reduction=reduction, served=NLL, grad=True)


def test_nll_loss_of_images():
    served = ["nll_loss2d_forward.default", "nll_loss2d_backward.default"]
    check(F.nll_loss, make(3, 5, 40, 50, high=0), make.index(5, 3, 40, 50), served=served, grad=True)


@pytest.mark.parametrize("targets", [[-100, 1], [-100, -100]])
def test_ignored_rows_do_not_count(targets):
    check(F.nll_loss, tensor([[-inf, -inf], [-inf, -1.0]]), tensor(targets), served=NLL, grad=True)


@on_cpu
@pytest.mark.parametrize("target", [-1, 3, 2**40])
def test_target_out_of_range(target):
    x, targets = make(2, 3), tensor([0, target])
    check_raises(F.nll_loss, x, targets)
    check_raises(torch.ops.aten.nll_loss_backward, tensor(1.0), x, targets, None, 1, -100, tensor(2.0))


@on_cpu
def test_probability_out_of_range():
    check_raises(F.binary_cross_entropy, tensor([0.5, 1.5]), tensor([0.0, 1.0]))


def test_certain_probabilities():
    x, target = tensor([0.0, 0.0, 1.0, 1.0]).requires_grad_(), tensor([0.0, 1.0, 0.0, 1.0])
    served = ["binary_cross_entropy.default", "binary_cross_entropy_backward.default"]
    check(F.binary_cross_entropy, x, target, reduction="none", served=served, grad=True)


def test_large_logits():
    x, target = tensor([-200.0, -200.0, 200.0, 200.0]), tensor([0.0, 1.0, 0.0, 1.0])
    served = "binary_cross_entropy_with_logits.default"
    check(F.binary_cross_entropy_with_logits, x, target, reduction="none", served=served)


@pytest.mark.parametrize("name", ["mse_loss", "smooth_l1_loss", "huber_loss"])
def test_mean_of_many(name):
    x, served = make(300, 501).requires_grad_(), [f"{name}.default", f"{name}_backward.default"]
    check(getattr(F, name), x, make(300, 501), served=served, grad=True)
