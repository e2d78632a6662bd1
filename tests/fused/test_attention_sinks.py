import math

import pytest
import torch

import gems
from gems.fused import attention, paged_attention

from ..attention_reference import assert_near, assert_near_with_gradients, normal, qkv, scores_of
from ..support import DEVICE, make, tensor
from .test_fused_attention import paged

BOTH_PASSES = {"gems.attention": 1, "gems.attention_backward": 1}


def reference(q, k, v, mask=None, *, sinks, **options):
    """A sink is one more column of scores, which is dropped after the softmax."""
    scores = scores_of(q, k, mask, **options)
    scores = torch.cat([scores, sinks.double()[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    weights = torch.ops.aten._safe_softmax(scores, -1)[..., :-1]
    return weights @ v.double().repeat_interleave(q.shape[-3] // v.shape[-3], -3)


def sinks_of(*values, dtype=torch.float32):
    return tensor(values, dtype).requires_grad_()


def check(inputs, sinks, mask=None, function=attention, **options):
    with gems.record() as calls:
        out, exact = (each(*inputs, mask, sinks=sinks, **options) for each in (function, reference))
        assert_near_with_gradients(out, exact, [*inputs, sinks])
    assert calls.handled == BOTH_PASSES


def test_a_sliding_window_as_in_gpt_oss():
    check(qkv(2, 4, 2, 150, 150, 32), sinks_of(-1, 0.5, 3, 6), causal=True, window=(40, 0))


def test_extreme_sinks_and_rows_that_see_no_key():
    sinks = sinks_of(-math.inf, -200, 2, 200)
    check(qkv(2, 4, 2, 150, 100, 32), sinks, causal=True, window=(40, 0), align_end=True)


def test_compiles_whole():
    compiled = torch.compile(attention, backend="aot_eager", fullgraph=True)
    check(qkv(2, 4, 2, 150, 150, 32), sinks_of(-1, 0.5, 3, 6), None, compiled, causal=True, window=(40, 0))


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "shape", [(2, 4, 2, 70, 90, 24), (1, 4, 2, 3, 2500, 64)], ids=["whole", "split keys"]
)
def test_with_a_mask_and_a_soft_cap(shape, dtype):
    mask = make(*shape[3:5], dtype=dtype)
    mask[1] = torch.finfo(dtype).min
    check(qkv(*shape, dtype=dtype), sinks_of(7, 9, 11, 13, dtype=dtype), mask, softcap=2.0)


@pytest.mark.full
def test_packed_sequences_with_rows_to_spare():
    inputs, sinks = [normal(100, heads, 32) for heads in (4, 2, 2)], sinks_of(-1, 0.5, 3, 200)
    parts = zip(*(each.transpose(0, 1)[:, :90].split([1, 0, 89], 1) for each in inputs), strict=True)
    exact = torch.cat([reference(*part, sinks=sinks, causal=True) for part in parts], 1).transpose(0, 1)
    with gems.record() as calls:
        out = attention(*inputs, causal=True, q_starts=tensor([0, 1, 1, 90]), sinks=sinks)
        assert_near_with_gradients(out, torch.cat([exact, exact.new_zeros(10, 4, 32)]), [*inputs, sinks])
    assert calls.handled == BOTH_PASSES


@pytest.mark.full
def test_second_derivative():
    inputs = [*qkv(1, 2, 1, 3, 4, 2, dtype=torch.float64), normal(2, dtype=torch.float64)]

    def attend(q, k, v, sinks):
        return attention(q, k, v, causal=True, sinks=sinks)

    def gradients(create_graph):
        return torch.autograd.grad(attend(*inputs).sin().sum(), inputs, create_graph=create_graph)

    with gems.record() as calls:
        torch.testing.assert_close(gradients(True), gradients(False))
        assert torch.autograd.gradgradcheck(attend, inputs)
    assert calls.handled["gems.attention_backward"]


@pytest.mark.full
@pytest.mark.parametrize("shape", [(0, 4, 2, 40, 40, 32), (1, 4, 2, 0, 40, 32), (1, 4, 2, 40, 0, 32)])
def test_empty(shape):
    sinks = normal(4)
    with gems.record() as calls:
        out = attention(*qkv(*shape), sinks=sinks)
        (gradient,) = torch.autograd.grad(out, sinks, torch.ones_like(out))
    assert calls.handled == BOTH_PASSES and not out.any() and not gradient.any()


@pytest.mark.parametrize("lengths", [[1, 0, 2100], pytest.param([3, 100, 77], marks=pytest.mark.full)])
def test_paged_decoding_counts_a_sink_once(lengths):
    cache, sequences = paged(lengths, 16, max(lengths) // 16 + 2)
    q, sinks = torch.randn(len(lengths), 6, 64, device=DEVICE), torch.arange(12.0, device=DEVICE)[::2]
    with gems.record() as calls:
        out = paged_attention(q, *cache, sinks=sinks)
    assert calls.handled == {"gems.paged_attention": 1}
    for index, (k, v) in enumerate(sequences):
        exact = reference(q[index, :, None], k.transpose(0, 1), v.transpose(0, 1), sinks=sinks)
        assert_near(out[index], exact[:, 0])


def test_bad_sinks_are_explained():
    for message, sinks in ("an entry for each head", make(2)), ("hold floats", tensor([1, 2, 3, 4])):
        with pytest.raises(ValueError, match=f"sinks must .*{message}"):
            attention(*qkv(1, 4, 2, 5, 6, 8), sinks=sinks)
