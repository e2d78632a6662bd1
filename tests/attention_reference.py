"""Attention as its definition reads, in fp64, and a comparison with it."""

import math

import torch

from .support import DEVICE

TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=torch.float64).to(DEVICE, dtype).requires_grad_()


def qkv(batch, heads, key_heads, m, n, size, value_size=None, dtype=torch.float32):
    sizes = (heads, m, size), (key_heads, n, size), (key_heads, n, value_size or size)
    return [normal(batch, *each, dtype=dtype) for each in sizes]


def scores_of(
    q, k, mask=None, *, causal=False, scale=None, window=(None, None), align_end=False, softcap=None
):
    k = k.double().repeat_interleave(q.shape[-3] // k.shape[-3], -3)
    scores = q.double() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    m, n = scores.shape[-2:]
    ahead = torch.arange(n, device=DEVICE) - torch.arange(m, device=DEVICE)[:, None] - (n - m) * align_end
    before, after = (math.inf if side is None else side for side in window)
    return scores.masked_fill((ahead < -before) | (ahead > (0 if causal else after)), -math.inf)


def reference(q, k, v, mask=None, gains=1, **options):
    weights = torch.ops.aten._safe_softmax(scores_of(q, k, mask, **options), -1) * gains
    return weights @ v.double().repeat_interleave(q.shape[-3] // v.shape[-3], -3)


def packed_reference(q, k, v, q_starts, k_starts, **options):
    rows = [
        each.split(starts.diff().tolist()) for each, starts in ((q, q_starts), (k, k_starts), (v, k_starts))
    ]
    outs = [reference(*(each.transpose(0, 1) for each in one), **options) for one in zip(*rows, strict=True)]
    return torch.cat(outs, 1).transpose(0, 1)


def assert_near(actual, expected, dtype=None):
    """Within the dtype's tolerance of the largest expected value."""
    __tracebackhide__ = True
    bound = TOLERANCES[dtype or actual.dtype] * expected.abs().max().item()
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=bound)


def assert_near_with_gradients(actual, expected, inputs):
    __tracebackhide__ = True
    assert_near(actual, expected)
    grad = torch.randn_like(actual)
    ours, exact = (torch.autograd.grad(out, inputs, grad.to(out.dtype)) for out in (actual, expected))
    for pair in zip(ours, exact, strict=True):
        assert_near(*pair, actual.dtype)
