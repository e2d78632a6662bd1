"""torch's optimisers with `fused=True`, used as a training loop uses them."""

from functools import partial

import pytest
import torch

import gems
from tests.dispatch.test_native_entry import python_calls
from tests.support import DEVICE, check, check_raises, make

SHAPES = [(3,), (), (64, 65), (5000,), (16, 16), (0, 4)] * 6  # More than one launch takes.
OPTIMISERS = {
    "_fused_adam_": partial(torch.optim.Adam, weight_decay=0.1, amsgrad=True),
    "_fused_adamw_": torch.optim.AdamW,
    "_fused_sgd_": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
    "_fused_adagrad_": partial(torch.optim.Adagrad, lr_decay=0.1),
}


@pytest.fixture(params=OPTIMISERS)
def name(request):
    if request.param == "_fused_adagrad_" and DEVICE.type != "cpu":
        pytest.skip("torch.optim.Adagrad fuses on a GPU only in some versions")
    return request.param


def optimiser_of(name, parameters, grads, lr=0.01):
    for parameter, grad in zip(parameters, grads, strict=True):
        parameter.grad = grad
    return OPTIMISERS[name](parameters, lr=lr, fused=True)


def assorted():
    return [make(*shape) for shape in SHAPES]


@pytest.mark.parametrize("lr_device", [None, *{"cpu", DEVICE.type}])
def test_steps_under_a_schedule(name, lr_device):
    def train(parameters, grads):
        lr = torch.tensor(0.01, device=lr_device) if lr_device else 0.01
        optimiser = optimiser_of(name, parameters, grads, lr)
        for _ in range(3):
            optimiser.step()
            optimiser.param_groups[0]["lr"] *= 0.5
        return parameters, [each._version for each in parameters]

    check(train, assorted(), assorted(), served=f"{name}.{'tensor_lr' if lr_device else 'default'}")


def test_new_numbers_need_no_python(name):
    optimiser = optimiser_of(name, assorted(), assorted())
    group = optimiser.param_groups[0]
    with gems.use_gems(only=name, force=True), gems.record() as calls:
        optimiser.step(), optimiser.step()
        group.update(lr=0.02, betas=(0.8, 0.9), momentum=0.8, weight_decay=0.3)
        with python_calls() as names:
            optimiser.step()
    assert names == [] and calls.handled[f"{name}.default"] == 3


@pytest.mark.parametrize("is_finite", [True, False])
def test_a_grad_scaler_unscales_or_skips(name, is_finite):
    def train(parameters, grads):
        optimiser = optimiser_of(name, parameters, grads)
        optimiser.step()
        before = parameters[0].clone()
        optimiser.grad_scale, optimiser.found_inf = (
            torch.full((), value, dtype=torch.float32, device=DEVICE) for value in (8, not is_finite)
        )
        optimiser.step()
        return parameters, grads, (parameters[0] != before).any()

    *_, has_moved = check(train, assorted(), assorted(), served=f"{name}.default")
    assert has_moved == is_finite


def test_channels_last_parameters():
    def train(parameters, grads):
        optimiser_of("_fused_adamw_", parameters, grads).step()

    lists = [[make(8, 3, 5, 5).to(memory_format=torch.channels_last) for _ in "ab"] for _ in "pg"]
    check(train, *lists, served="_fused_adamw_.default")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_sgd_in_half_types_rounds_the_fp32_step(dtype):
    """Stock's own kernel for these is wrong on the CPU."""
    options = {"weight_decay": 0.1, "momentum": 0.9, "lr": 0.3, "dampening": 0.2, "nesterov": True}
    step = partial(torch._fused_sgd_, maximize=False, is_first_step=False, **options)
    lists = [[make(size, dtype=dtype) for size in (5000, 70)] for _ in range(3)]
    wide = [[each.float() for each in own] for own in lists]
    step(*wide)
    with gems.use_gems(force=True), gems.record() as calls:
        step(*lists)
    assert calls.handled["_fused_sgd_.default"] == 1
    torch.testing.assert_close(lists, [[each.to(dtype) for each in own] for own in wide])


def test_momentum_needs_its_buffers_and_buffers_need_momentum():
    options = {"weight_decay": 0.0, "lr": 0.1, "dampening": 0.0, "nesterov": False, "maximize": False}
    step = partial(torch._fused_sgd_, is_first_step=False, **options)
    check(step, [make(3)], [make(3)], [], momentum=0.0, served="_fused_sgd_.default")
    if DEVICE.type == "cpu":  # On a GPU, torch's check may end the process.
        check_raises(step, [make(3)], [make(3)], [], momentum=0.9)
        check_raises(step, [make(3)], [make(3)], [make(3)], momentum=0.0)
