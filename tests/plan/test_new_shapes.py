"""Shapes that never repeat share symbolic plans, and get the very results of plans made for them alone."""

import random
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.backends.selection import selected_backend
from gems.dispatch import choice
from tests.support import DEVICE, make

MEMORY = make(1 << 18, low=-1, high=1)


def block(*shape, start=0):
    return MEMORY[start : start + torch.Size(shape).numel()].view(shape)


def decoding_step(batch, length):
    keys = block(batch, 2, length, 16)
    return F.scaled_dot_product_attention(block(batch, 2, 1, 16, start=64), keys, keys)


def with_gradient(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x), x, x.detach())[0]


# Each takes a batch size and a length.
WORK = {
    "add.Tensor": lambda b, n: block(b, n, 24) + block(24),
    "mul.Tensor": lambda b, n: block(b, n)[:, 1:] * 0.5,
    "where.self": lambda b, n: torch.where(block(b, 1, n) > 0, block(b, 3, n), 0.0),
    "clone.default": lambda b, n: block(b, n, 4, 8).transpose(1, 2).contiguous(),
    "cat.default": lambda b, n: torch.cat([block(b, 2, n, 16), block(b, 2, 1, 16)], 2),
    "sum.dim_IntList": lambda b, n: block(b * n, 24).sum(0),
    "mean.dim": lambda b, n: block(b, n).mean(1),
    "_softmax.default": lambda b, n: block(b, n).softmax(1),
    "native_layer_norm_backward.default": lambda b, n: with_gradient(
        lambda x: F.layer_norm(x, [24]), block(b, n, 24)
    ),
    "cumsum.default": lambda b, n: block(b, n).cumsum(1),
    "addmm.default": lambda b, n: F.linear(block(b * n, 24), block(40, 24), block(40)),
    "bmm.default": lambda b, n: block(b, 20, n) @ block(b, n, 16),
    "index_select.default": lambda b, n: block(50, 24).index_select(0, (block(b * n).abs() * 49).long()),
    "zeros.default": lambda b, n: torch.zeros(b, n, device=DEVICE),
    "attention": decoding_step,
}


@pytest.mark.parametrize("name", WORK)
def test_few_plans_serve_many_shapes_with_the_same_bits(name, mode, monkeypatch, plans_made):
    draw = random.Random(0)
    shapes = [(draw.randint(2, 8), length) for length in draw.sample(range(130, 500), 300)]
    monkeypatch.setenv("GEMS_NATIVE", "1")
    with gems.use_gems(force=True), gems.record() as calls:
        results = [WORK[name](*shape) for shape in shapes]
    assert sum(count for each, count in calls.handled.items() if name in each) == len(shapes)
    # A GPU's kernels also depend on which sizes are multiples of 16.
    assert 0 < max(plans_made.values()) <= (20 if DEVICE.type == "cpu" else 48), plans_made

    monkeypatch.setenv("GEMS_NATIVE", "0")
    with gems.use_gems(force=True):
        references = [WORK[name](*shape) for shape in shapes[:: 1 if mode == "full" else 6]]
    for result, reference in zip(results[:: 1 if mode == "full" else 6], references, strict=True):
        torch.testing.assert_close(result, reference, rtol=0, atol=0, check_stride=True)


def test_the_rules_decline_new_shapes_without_python(monkeypatch, plans_made, tmp_path):
    (tmp_path / "defaults.toml").write_text(
        "[[rule]]\nfewer_than = 100\nserve = false\n[[rule]]\nserve = true"
    )
    backend = replace(selected_backend(), tables=(tmp_path, *selected_backend().tables))
    monkeypatch.setattr(choice, "selected_backend", lambda: backend)
    monkeypatch.setenv("GEMS_NATIVE", "1")
    with gems.use_gems("neg.default"), gems.record() as calls:
        for length in range(2, 100):
            block(length).neg()
        assert plans_made == {"neg.default": 1}
        block(100).neg()
    assert (calls.handled, calls.fallbacks) == ({"neg.default": 1}, {("neg.default", "stock is faster"): 98})
