"""What each fused op computes, in torch's own ops, and the comparison with that in fp64."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

import gems

# The largest error, as a share of the result's largest element.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 4e-6, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def rms_norm(x, weight=None, eps=1e-6, offset=0.0):
    return F.rms_norm(x, x.shape[-1:], None if weight is None else weight + offset, eps)


def add_rms_norm(x, residual, *args, **kwargs):
    return rms_norm(x + residual, *args, **kwargs), x + residual


def add_layer_norm(x, residual, weight=None, bias=None, eps=1e-5):
    return F.layer_norm(x + residual, x.shape[-1:], weight, bias, eps), x + residual


def silu_and_mul(gate, up=None):
    gate, up = gate.chunk(2, -1) if up is None else (gate, up)
    return F.silu(gate) * up


def gelu_and_mul(gate, up=None, approximate="none"):
    gate, up = gate.chunk(2, -1) if up is None else (gate, up)
    return F.gelu(gate, approximate=approximate) * up


def rotary_embedding(q, k, cos, sin, unsqueeze_dim=None, interleaved=False):
    if unsqueeze_dim is not None:
        cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)

    def rotate(whole):
        x, rest = whole[..., : cos.shape[-1]], whole[..., cos.shape[-1] :]
        if interleaved:
            turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
        else:
            turned = torch.cat([-x.chunk(2, -1)[1], x.chunk(2, -1)[0]], -1)
        return torch.cat([x * cos + turned * sin, rest], -1)

    return rotate(q), rotate(k)


def cross_entropy(logits, target, **options):
    loss = F.cross_entropy(logits.reshape(-1, logits.shape[-1]), target.flatten().long(), **options)
    return loss.view(target.shape) if loss.ndim else loss


def linear_cross_entropy(hidden, weight, target, bias=None, chunk_rows=None, **options):
    return cross_entropy(F.linear(hidden, weight, bias), target, **options)


def repetition_penalty(logits, tokens, penalty):
    is_seen = (tokens[..., None] == torch.arange(logits.shape[-1], device=tokens.device)).any(-2)
    return torch.where(is_seen, torch.where(logits < 0, logits * penalty, logits / penalty), logits)


def topk_softmax(logits, k, renormalize=False):
    weights, experts = logits.softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, experts


def grouped_matmul(x, weights, ends):
    bounds = [0, *ends.tolist()]
    parts = [x[start:end] @ matrix for (start, end), matrix in zip(pairwise(bounds), weights, strict=True)]
    return torch.cat([*parts, x.new_zeros(len(x) - bounds[-1], weights.shape[2])])


def assert_near(actual, exact, dtype):
    scale = exact.nan_to_num(0, 0, 0).abs().max().item() if exact.numel() else 0
    torch.testing.assert_close(
        actual.to(exact.dtype), exact, rtol=0, atol=TOLERANCES[dtype] * scale, equal_nan=True
    )


def values_and_gradients(function, args, kwargs, dtype=None):
    """The results, and the gradients of a fixed mixture of them."""
    args = tree_map_only(
        torch.Tensor, lambda x: x.detach().to(dtype).requires_grad_() if x.is_floating_point() else x, args
    )
    results = tree_leaves(function(*args, **kwargs))
    floats = [each for each in results if each.is_floating_point()]
    # Eighths are exact in every dtype.
    grads = [
        ((torch.arange(each.numel()) * 5 + k) % 13 / 8 - 0.625).view(each.shape).to(each)
        for k, each in enumerate(floats)
    ]
    inputs = [each for each in args if isinstance(each, torch.Tensor) and each.requires_grad]
    return results, list(torch.autograd.grad(floats, inputs, grads))


def check_op(name, *args, **kwargs):
    """Values and gradients are near those in fp64, and the same values come without autograd."""
    __tracebackhide__ = True
    function = getattr(gems.fused, name)
    with gems.record() as calls:
        results, gradients = values_and_gradients(function, args, kwargs)
        plain = tree_leaves(function(*args, **kwargs))
    assert calls.handled[f"gems.{name}"] >= 2 or calls.handled["gems.gelu_tanh_and_mul"] == 2
    torch.testing.assert_close(plain, results, rtol=0, atol=0, equal_nan=True)
    exact, exact_gradients = values_and_gradients(globals()[name], args, kwargs, torch.float64)
    for actual, expected in zip(results + gradients, exact + exact_gradients, strict=True):
        if expected.is_floating_point():
            assert_near(actual, expected, args[0].dtype)
        else:
            assert torch.equal(actual, expected)
    return plain
