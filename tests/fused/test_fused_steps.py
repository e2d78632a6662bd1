"""The fused ops that write into their arguments or draw tokens."""

import pytest
import torch
from scipy import stats

import gems
from gems import fused

from ..support import DEVICE, make, tensor
from .references import assert_near


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_adamw_follows_torch_in_fp64(dtype):
    parameter = make(70, 130, dtype=dtype).T.requires_grad_()
    averages = [
        torch.zeros_like(parameter, dtype=torch.promote_types(dtype, torch.float32)) for _ in range(2)
    ]
    exact = parameter.detach().double().clone().requires_grad_()
    options = {"betas": (0.8, 0.95), "eps": 0.01, "weight_decay": 0.1}
    optimizer = torch.optim.AdamW([exact], **options)
    with gems.record() as calls:
        for step in range(1, 5):
            grad = torch.empty_like(parameter).normal_()
            exact.grad, optimizer.param_groups[0]["lr"] = grad.double(), 1 / step
            optimizer.step()
            fused.adamw_step(parameter, grad, *averages, step, lr=1 / step, **options)
    assert calls.handled == {"gems.adamw_step": 4}
    assert_near(parameter, exact, dtype)
    for average, name in zip(averages, ("exp_avg", "exp_avg_sq"), strict=True):
        assert_near(average, optimizer.state[exact][name], average.dtype)


def test_autograd_notices_an_adamw_step():
    parameter = make(9).requires_grad_()
    loss = parameter.square().sum()
    fused.adamw_step(parameter, make(9), make(9), make(9).abs(), 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_paged_cache_changes_only_at_the_slots(dtype):
    caches = list(make(2, 6, 3, 4, 16, dtype=dtype).transpose(2, 3))
    expected = [each.clone() for each in caches]
    new, slots = make(4, 2, 3, 16).unbind(1), tensor([23, -1, 0, 9], torch.int32)
    with gems.record() as calls, torch.inference_mode():
        fused.write_paged_cache(*new, *caches, slots)
    for cache, tokens in zip(expected, new, strict=True):
        cache[[5, 0, 2], [3, 0, 1]] = tokens[[0, 2, 3]].to(dtype)
    assert calls.handled == {"gems.write_paged_cache": 1}
    torch.testing.assert_close(caches, expected, rtol=0, atol=0)


@pytest.mark.skipif(DEVICE.type != "cpu", reason="a GPU asserts")
def test_a_bad_slot_leaves_the_cache_as_it_was():
    caches = torch.zeros(2, 6, 4, 3, 16)
    with pytest.raises(ValueError, match="a slot lies beyond the cache"):
        fused.write_paged_cache(make(2, 3, 16), make(2, 3, 16), *caches, tensor([0, 24], torch.int32))
    assert not caches.any()


def distribution(logits, temperature=1.0, top_k=None, top_p=1.0):
    values, tokens = (logits.double() / temperature).topk(top_k or len(logits))
    weights = values.softmax(0)
    weights = weights * (weights.cumsum(0) - weights < top_p)
    return torch.zeros_like(logits, dtype=torch.float64).scatter(0, tokens, weights / weights.sum())


@pytest.mark.parametrize(
    "options",
    [{"temperature": 2}, {"top_k": 5}, {"top_p": 0.6}, {"top_k": 9, "top_p": 0.8, "temperature": 0.7}],
    ids=str,
)
def test_tokens_follow_their_distribution(options):
    logits, draws = make(30, low=-2, high=2), 4000
    logits[[0, 17, 29]] = -torch.inf
    with gems.record() as calls:
        tokens = fused.sample_tokens(logits.expand(draws, 30), **options)
    counts, expected = tokens.bincount(minlength=30).cpu(), distribution(logits, **options).cpu() * draws
    assert calls.handled == {"gems.sample_tokens": 1}
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-4


def test_the_narrowest_choices_are_greedy_and_a_generator_repeats():
    logits = make(2, 3, 5000, dtype=torch.bfloat16)
    logits.scatter_(-1, make.index(5000, 2, 3, 1), 10)
    for options in ({"temperature": 0}, {"top_k": 50, "top_p": 0}):
        assert torch.equal(fused.sample_tokens(logits, **options), logits.argmax(-1))
    first, again, other = (
        fused.sample_tokens(logits, top_k=50, top_p=0.9, generator=torch.Generator(DEVICE).manual_seed(seed))
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)
