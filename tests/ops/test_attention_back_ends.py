"""The GPU's attention overloads. They are planned directly, so these tests run on a CPU too."""

import functools
import math

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import gems
import gems.ops
from gems.backends.selection import selected_backend
from gems.dispatch.entry import make_entry
from gems.dispatch.planning import Planning
from gems.dispatch.registry import operators

from ..attention_reference import assert_near, normal, packed_reference, qkv, reference, scores_of
from ..support import DEVICE, tensor

HALF = torch.bfloat16


@functools.cache
def entry(name):
    def refuse(reason, *values):
        raise NotImplementedError(reason)

    return make_entry(Planning(operators[f"{name}.default"], selected_backend()), refuse)


def run(name, *arguments, **options):
    """Also checks the results' layouts against torch's meta function."""

    def layout(value):
        return (value.shape, value.stride(), value.dtype) if isinstance(value, torch.Tensor) else value

    def on_meta(value):
        if not isinstance(value, torch.Tensor):
            return value
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")

    results = entry(name)(*arguments, **options)
    expected = getattr(torch.ops.aten, name).default(*map(on_meta, arguments), **options)
    assert list(map(layout, results)) == list(map(layout, expected))
    return results


def assert_gradients(gradients, expected, inputs, grad):
    for pair in zip(gradients, torch.autograd.grad(expected, inputs, grad.double()), strict=True):
        assert_near(*pair)


def test_flash_aligns_a_causal_mask_at_the_end():
    inputs, name = qkv(2, 4, 2, 150, 100, 64, dtype=HALF), "_scaled_dot_product_flash_attention"
    out, logsumexp, *sequences, state, unused, _ = run(name, *inputs, 0.0, True)
    expected = reference(*inputs, causal=True, align_end=True)
    assert_near(out, expected)
    assert_near(
        logsumexp[..., 50:], scores_of(*inputs[:2], causal=True, align_end=True).logsumexp(3)[..., 50:]
    )
    assert (logsumexp[..., :50] == math.inf).all()
    grad = torch.randn_like(out)
    gradients = run(f"{name}_backward", grad, *inputs, out, logsumexp, *sequences, 0.0, True, state, unused)
    assert_gradients(gradients, expected, inputs, grad)


def test_flash_on_packed_sequences_with_a_window():
    inputs = [normal(rows, 2, 64, dtype=HALF) for rows in (150, 210, 210)]
    starts = tensor([0, 10, 150], torch.int32), tensor([0, 70, 210], torch.int32)
    sequences, window = (*starts, 140, 140, 0.0, False), {"window_size_left": 30, "window_size_right": 5}
    out, logsumexp, state, unused, _ = run("_flash_attention_forward", *inputs, *sequences, False, **window)
    expected = packed_reference(*inputs, *starts, window=(30, 5), align_end=True)
    assert_near(out, expected)
    grad = torch.randn_like(out)
    arguments = grad, *inputs, out, logsumexp, *sequences, state, unused
    assert_gradients(run("_flash_attention_backward", *arguments, **window), expected, inputs, grad)


def test_efficient_pads_its_logsumexp_and_gives_the_bias_a_gradient():
    inputs = *qkv(2, 2, 2, 70, 90, 64), normal(2, 2, 70, 90)
    name = "_scaled_dot_product_efficient_attention"
    out, logsumexp, seed, offset = run(name, *inputs, True, 0.0, True)
    expected = reference(*inputs, causal=True)
    assert_near(out, expected)
    assert_near(logsumexp[..., :70], scores_of(*inputs[:2], inputs[3], causal=True).logsumexp(3))
    assert (logsumexp[..., 70:] == math.inf).all()
    grad = torch.randn_like(out)
    gradients = run(f"{name}_backward", grad, *inputs, out, logsumexp, seed, offset, 0.0, [True] * 4, True)
    assert_gradients(gradients, expected, inputs, grad)
    assert torch.equal(run(name, *inputs, False, 0.0, True)[0], out)


def test_cudnn_follows_the_layout_of_the_queries():
    inputs = [
        normal(1, length, 2, size, dtype=HALF).transpose(1, 2)
        for length, size in ((130, 40), (90, 40), (90, 56))
    ]
    name = "_scaled_dot_product_cudnn_attention"
    out, logsumexp, *sequences, seed, offset, _ = run(name, *inputs, None, True)
    expected, grad = reference(*inputs), torch.randn_like(out)
    assert_near(out, expected)
    assert_near(logsumexp, scores_of(*inputs[:2]).logsumexp(3, keepdim=True))
    gradients = run(
        f"{name}_backward", grad, *inputs, out, logsumexp, seed, offset, None, *sequences, 0.0, False
    )
    assert_gradients(gradients, expected, inputs, grad)


def test_dropout_stays_with_torch_in_both_passes():
    inputs, name = qkv(1, 1, 1, 8, 8, 8), "_scaled_dot_product_efficient_attention"
    with pytest.raises(NotImplementedError, match="dropout"):
        entry(name)(*inputs, None, True, 0.5)
    with pytest.raises(NotImplementedError, match="dropout"):
        entry(f"{name}_backward")(
            inputs[0], *inputs, None, inputs[0], normal(1, 1, 32), None, None, 0.5, [True] * 4
        )


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs torch's own GPU kernels")
@pytest.mark.parametrize("back_end", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("gems_pass", ["forward", "backward"])
def test_either_pass_may_be_torchs(back_end, gems_pass):
    inputs = qkv(2, 4, 4, 300, 300, 64, dtype=HALF)
    names = [name for name, each in operators.items() if each.family == "attention" and "cpu" not in name]
    only = [name for name in names if ("backward" in name) == (gems_pass == "backward")]
    with sdpa_kernel(getattr(SDPBackend, back_end)), gems.use_gems(only, force=True), gems.record() as calls:
        out = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        gradients = torch.autograd.grad(out, inputs, grad := torch.randn_like(out))
    assert calls.handled.total() == 1
    assert_gradients(gradients, reference(*inputs, causal=True), inputs, grad)
