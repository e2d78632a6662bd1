"""The back end beside the rest of torch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import gems
from tests.support import DEVICE, make

from .support import check, compiled


def small(*shape):
    return make(*shape, low=-1, high=1)


def gradients_of(function, *inputs):
    torch.manual_seed(1)
    leaves = [each.clone().requires_grad_() for each in inputs]
    out = function(*leaves)
    return out, torch.autograd.grad(out.float().square().sum(), leaves)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x[0, :0].repeat(2) + 1, x.sum() * 2, x.new_empty(3, 0).sum(1)),
        lambda x: x * torch.tensor([1.0, 2.0, 3.0, 4.0], device=x.device).repeat(5),
        lambda x: ((x > 0).sum(1), x.argmax(0) + 1, (x > 0).any(), x.view(torch.int32) >> 20),
        lambda x: x[:, None].expand(-1, 3, -1).abs().max(-1),
    ],
    ids=["empty-and-scalar", "constant", "integers", "expanded"],
)
def test_unusual_tensors(function):
    check(function, small(20, 6).T)


def test_a_constant_result_is_new_in_each_call():
    function = compiled(lambda x: (torch.tensor([1.0, 2.0], device=x.device), x + 1))
    function(small(2))[0].zero_()
    assert function(small(2))[0].tolist() == [1, 2]


def test_numbers_that_change_from_call_to_call():
    def scaled(x, factor, shift):
        return x * factor + shift

    function, x = compiled(scaled), small(30)
    for factor, shift in [(0.5, 2), (0.25, 3), (3.5, 7), (-1.0, 8)]:
        torch.testing.assert_close(function(x, factor, shift), scaled(x, factor, shift))


def test_as_strided_sees_the_strides_of_eager_mode():
    def strided(x):
        return (x.T * 2).clone().as_strided((3, 2), (1, 4), 1) + 1

    check(strided, small(5, 4), left_to_torch=["as_strided.default"])


def test_branches_run_in_torch():
    def branching(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1

    check(branching, small(30), left_to_torch=["cond"])


def test_autocast():
    def mixed(x, weight):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            return F.linear(x, weight).relu()

    inputs = small(20, 48), small(40, 48)
    torch.testing.assert_close(
        gradients_of(compiled(mixed), *inputs), gradients_of(mixed, *inputs), rtol=2e-2, atol=0.3
    )


def test_checkpointed_dropout_draws_eagers_numbers():
    def block(x, weight):
        return checkpoint(lambda x: F.dropout((x @ weight).tanh(), 0.3), x, use_reentrant=False).sin()

    inputs = small(20, 48), small(48, 40)
    with gems.record() as calls:
        torch.testing.assert_close(gradients_of(compiled(block), *inputs), gradients_of(block, *inputs))
    assert calls.handled["mm.default"] >= 3


def test_a_graph_can_be_differentiated_twice_over():
    x = small(20, 30).requires_grad_()
    loss = compiled(lambda x: x.tanh().softmax(-1).square())(x).sum()
    first, second = (torch.autograd.grad(loss, x, retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, torch.autograd.grad(x.tanh().softmax(-1).square().sum(), x))


def test_arguments_that_share_memory():
    def update(target, source):
        target.add_(1)
        return source * 2

    function, actual, expected = compiled(update), *(torch.arange(9.0, device=DEVICE) for _ in range(2))
    torch.testing.assert_close(function(actual[1:], actual[:-1]), update(expected[1:], expected[:-1]))
    torch.testing.assert_close(actual, expected)


def test_an_optimisers_step():
    ours = torch.nn.Linear(20, 30, device=DEVICE)
    stock, x = copy.deepcopy(ours), small(5, 20)
    for model in (ours, stock):
        optimiser = torch.optim.AdamW(model.parameters(), lr=0.1, foreach=True)
        step = torch.compile(optimiser.step, backend="gems") if model is ours else optimiser.step
        for _ in range(2):
            model(x).square().sum().backward()
            with gems.record() as calls:
                step()
            assert bool(calls.handled) == (model is ours)
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())


def test_a_device_without_kernels():
    assert compiled(lambda x: x.sin() + 1)(torch.empty(3, 4, device="meta")).shape == (3, 4)


def test_a_copy_of_a_view_that_torch_made_is_no_view():
    x = small(4, 5)
    compiled(lambda x: x.as_strided((2, 5), (5, 1)).clone())(x).zero_()
    assert x.count_nonzero() == 20
