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


def linear_cross_entropy(
    hidden, weight, target, bias=None, chunk_rows=None, logit_scale=1, softcap=None, z_loss=0, **options
):
    logits = F.linear(hidden, weight, bias) * logit_scale
    logits = softcap * (logits / softcap).tanh() if softcap else logits
    loss = cross_entropy(logits, target, **options)
    if not z_loss:
        return loss
    counts = target != options.get("ignore_index", -100)
    extra = z_loss * logits.logsumexp(-1).square() * counts
    reduced = {"none": extra, "sum": extra.sum(), "mean": extra.sum() / counts.sum()}
    return loss + reduced[options.get("reduction", "mean")]


def linear_log_probs(hidden, weight, target, bias=None, logit_scale=1):
    log_probs = (F.linear(hidden, weight, bias) * logit_scale).log_softmax(-1)
    return log_probs.gather(-1, target.clamp(min=0)[..., None])[..., 0] * (target >= 0)


def linear_dpo_loss(hidden, weight, target, reference_log_probs, beta=0.1):
    gains, pairs = linear_log_probs(hidden, weight, target).sum(1) - reference_log_probs, len(target) // 2
    return sum((1 + (beta * (gains[pairs + k] - gains[k])).exp()).log() for k in range(pairs)) / pairs


def linear_grpo_loss(
    hidden, weight, target, advantages, old_log_probs=None, reference_log_probs=None, beta=0, clip=(0.2, 0.2)
):
    losses = []
    for k, log_probs in enumerate(linear_log_probs(hidden, weight, target)):
        counts = target[k] >= 0
        old = log_probs.detach() if old_log_probs is None else old_log_probs[k]
        ratio = (log_probs[counts] - old[counts]).exp()
        clipped = ratio.clamp(max=1 + clip[1]) if advantages[k] > 0 else ratio.clamp(min=1 - clip[0])
        gains = clipped * advantages[k]
        if beta:
            odds = (reference_log_probs[k][counts] - log_probs[counts]).exp()
            gains = gains - beta * (odds - odds.log() - 1)
        losses.append(-gains.mean())
    return sum(losses) / len(losses)


def linear_distillation_loss(hidden, weight, bias, teacher, temperature=1, reduction="mean", chunk_rows=None):
    student = (F.linear(hidden, weight, bias) / temperature).log_softmax(-1)
    taught = (F.linear(*(each.to(hidden.dtype) for each in teacher)) / temperature).softmax(-1)
    losses = (torch.xlogy(taught, taught) - taught * student).sum(-1)
    return {"none": losses, "sum": losses.sum(), "mean": losses.mean()}[reduction]


def mixture_of_experts(x, experts, weights, gate_up, down, activation="silu"):
    out = 0 * (x + weights.sum() + gate_up.sum() + down.sum())
    for expert in range(len(down)):
        inner = F.linear(x, gate_up[expert])
        if activation == "silu":
            inner = silu_and_mul(inner)
        else:
            inner = gelu_and_mul(inner, approximate="tanh" if activation == "gelu_tanh" else "none")
        out = out + (weights * (experts == expert)).sum(1, keepdim=True) * F.linear(inner, down[expert])
    return out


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


def kernel_of(name):
    """The custom op that `gems.record()` counts for a function."""
    is_on_top = name in ("linear_log_probs", "linear_dpo_loss", "linear_grpo_loss")
    return "gems.linear_cross_entropy" if is_on_top else f"gems.{name}"


def check_op(name, *args, function=None, **kwargs):
    """Values and gradients are near those in fp64, and the same values come without autograd."""
    __tracebackhide__ = True
    function = function or getattr(gems.fused, name)
    with gems.record() as calls:
        results, gradients = values_and_gradients(function, args, kwargs)
        plain = tree_leaves(function(*args, **kwargs))
    assert calls.handled[kernel_of(name)] >= 2 or calls.handled["gems.gelu_tanh_and_mul"] == 2
    torch.testing.assert_close(plain, results, rtol=0, atol=0, equal_nan=True)
    exact, exact_gradients = values_and_gradients(globals()[name], args, kwargs, torch.float64)
    for actual, expected in zip(results + gradients, exact + exact_gradients, strict=True):
        if expected.is_floating_point():
            assert_near(actual, expected, args[0].dtype)
        else:
            assert torch.equal(actual, expected)
    return plain
