import math

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import gems
from gems.fused import attention, paged_attention
from gems.fused.attention_unfused import dropout_gains

from ..attention_reference import (
    assert_near,
    assert_near_with_gradients,
    normal,
    packed_reference,
    qkv,
    reference,
)
from ..support import DEVICE, make, tensor


@pytest.fixture
def served():
    """The calls that gems' kernels have served in this test, by op."""
    with gems.record() as calls:
        yield calls.handled


def passes(forward, backward):
    return {"gems.attention": forward, "gems.attention_backward": backward}


def test_window_soft_cap_and_boolean_mask(served):
    inputs, mask = qkv(2, 4, 2, 300, 400, 32), make(2, 1, 300, 400, dtype=torch.bool)
    mask[0, 0, 17] = False
    for window in (200, 3), (0, 0), (10**12, 150):
        options = {"window": window, "softcap": 1.5, "align_end": True, "scale": -0.3}
        out = attention(*inputs, mask, **options)
        if window == (0, 0):  # One key a row: the gradients of q and k are zero but for rounding.
            assert_near(out, reference(*inputs, mask, **options))
        else:
            assert_near_with_gradients(out, reference(*inputs, mask, **options), inputs)
    assert served == passes(3, 2)


@pytest.mark.parametrize(
    "shape", [(2, 4, 2, 300, 400, 32), (1, 2, 2, 3, 2500, 64)], ids=["whole", "split keys"]
)
def test_rows_under_the_least_finite_mask(shape, served):
    inputs, mask = qkv(*shape), make(*shape[3:5])
    mask[::2] = torch.finfo().min
    assert_near_with_gradients(attention(*inputs, mask), reference(*inputs, mask), inputs)
    assert served == passes(1, 1)


def test_packed_sequences(served):
    inputs = [normal(300, heads, 32) for heads in (4, 2, 2)]
    starts = tensor([0, 1, 1, 200, 290])
    expected = packed_reference(*(each[:290] for each in inputs), starts, starts, causal=True)
    out = attention(*inputs, causal=True, q_starts=starts, max_q=199)
    assert_near_with_gradients(out, torch.cat([expected, expected.new_zeros(10, 4, 32)]), inputs)
    assert served == passes(1, 1)


def test_dropout(served):
    q, k, v = inputs = qkv(2, 2, 1, 150, 200, 64)
    torch.manual_seed(1)
    out, other = (attention(*inputs, causal=True, dropout=0.25) for _ in range(2))
    torch.manual_seed(1)
    seed = torch.empty(1, dtype=torch.int64, device=DEVICE).random_()
    kept = dropout_gains(q.new_empty(2, 2, 150, 200), 0.25, seed) != 0
    assert_near_with_gradients(out, reference(*inputs, gains=kept.double() / 0.75, causal=True), inputs)
    assert not torch.equal(out, other)

    noise, bound = (kept.double() - 0.75) / math.sqrt(0.25 * 0.75), 5 / math.sqrt(kept.numel() / 2)
    assert noise.mean().abs() < bound
    for dim, step in (0, 1), (1, 1), (2, 1), (3, 1), (3, 4), (3, 64), (2, 64):
        assert (noise * noise.roll(step, dim)).mean().abs() < bound
    assert not attention(q, k, v, causal=True, dropout=1.0).any()
    assert served == passes(4, 1)  # `dropout_gains` is a call too.


def paged(lengths, block_size, blocks_each, live=math.inf):
    """Caches with NaN in every unused slot, their tables, and each sequence's k and v.

    Only a sequence's last `live` tokens are in the cache, and only their blocks in its table.
    """
    caches = torch.full((2, len(lengths) * blocks_each, block_size, 2, 64), math.nan, device=DEVICE)
    tables, sequences = torch.randperm(caches.shape[1], device=DEVICE).view(-1, blocks_each).int(), []
    for table, length in zip(tables, lengths, strict=True):
        expired = max(length - live, 0)
        slots = torch.arange(expired, length, device=DEVICE)
        sequences.append(torch.randn(2, length, 2, 64, device=DEVICE))
        caches[:, table[slots // block_size], slots % block_size] = sequences[-1][:, expired:]
        table[: expired // block_size] = -1
        table[math.ceil(length / block_size) :] = -1
    return (*caches, tables, tensor(lengths, torch.int32)), sequences


@pytest.mark.parametrize(
    ("lengths", "block_size", "tokens", "window"),
    [([1, 0, 2100, 16], 16, 1, None), ([3, 100, 77], 5, 3, 40), ([1, 300, 2700, 16], 16, 1, 2200)],
)
def test_paged_decoding(lengths, block_size, tokens, window, served):
    live = math.inf if window is None else window + tokens
    cache, sequences = paged(lengths, block_size, max(lengths) // block_size + 2, live)
    q = torch.randn(len(lengths), tokens, 6, 64, device=DEVICE)
    out = paged_attention(q.squeeze(1), *cache, window=window).view(q.shape)
    for index, (k, v) in enumerate(sequences):
        by_head = (each.transpose(0, 1) for each in (q[index], k, v))
        expected = reference(*by_head, causal=True, align_end=True, window=(window, None))
        assert_near(out[index], expected.transpose(0, 1))
    assert served == {"gems.paged_attention": 1}


@pytest.mark.skipif(DEVICE.type != "cpu", reason="a GPU's assertion ends the process")
def test_bad_tables_and_starts_touch_no_memory():
    (k, v, tables, lengths), _ = paged([1, 0, 2100, 16], 16, 133)
    q = torch.randn(4, 6, 64)
    for bad in (tables + 10**6, lengths), (tables, lengths + 16), (tables, lengths * 2), (tables, -lengths):
        with pytest.raises(ValueError, match="invalid value"):
            paged_attention(q, k, v, *bad)
    inputs = [normal(300, heads, 32) for heads in (4, 2, 2)]
    for starts in [0, 150, 301], [-1, 100, 200], [0, 100, 50], [0, 200, 300]:
        with pytest.raises(ValueError, match="invalid value"):
            attention(*inputs, causal=True, q_starts=tensor(starts), max_q=199)


def test_bad_arguments_are_explained():
    q, k, v = qkv(1, 4, 2, 5, 6, 8)
    for message, arguments, options in [
        ("batch, heads, length", (q[0], k[0], v[0]), {}),
        ("one float dtype", (q, k.double(), v), {}),
        ("multiple of", (q[:, :3], k, v), {}),
        ("must broadcast", (q, k, v, q), {}),
        ("from 1 to 256", qkv(1, 1, 1, 2, 2, 257), {}),
        ("negative", (q, k, v), {"window": (-1, 0)}),
        ("softcap", (q, k, v), {"softcap": 0.0}),
        ("dropout", (q, k, v), {"dropout": 2.0}),
    ]:
        with pytest.raises(ValueError, match=message):
            attention(*arguments, **options)


@pytest.mark.parametrize("shape", [(0, 2, 2, 40, 40, 64), (1, 2, 2, 0, 40, 64), (1, 2, 2, 40, 0, 64)])
def test_empty(shape, served):
    inputs = qkv(*shape)
    out = attention(*inputs, causal=True)
    assert out.shape == inputs[0].shape
    assert not any(each.any() for each in (out, *torch.autograd.grad(out, inputs, torch.ones_like(out))))
    assert served == passes(1, 1)


def test_opcheck(served):
    options = None, None, None, None, 0, 0, None, 0.0, None, 0, False, None
    torch.library.opcheck(
        torch.ops.gems.attention.default, (*qkv(2, 2, 2, 70, 90, 64), normal(70, 90), *options)
    )
    cache, _ = paged([1, 0, 2100, 16], 16, 133)
    cache = [each.nan_to_num() for each in cache]
    torch.library.opcheck(torch.ops.gems.paged_attention.default, (make(4, 6, 64), *cache, *[None] * 4))
    assert set(served) == {"gems.attention", "gems.attention_backward", "gems.paged_attention"}


def test_compiles_as_one_graph_and_draws_anew(served):
    q, k, v = qkv(2, 2, 1, 150, 200, 64)
    compiled = torch.compile(attention, backend="aot_eager", fullgraph=True)
    assert_near_with_gradients(compiled(q, k, v, causal=True), reference(q, k, v, causal=True), (q, k, v))
    out, other = (compiled(q, k, v, causal=True, dropout=0.25) for _ in range(2))
    assert not torch.equal(out, other)
    (dv,) = torch.autograd.grad(out, v, q)
    torch.testing.assert_close((dv * v).sum(), (q * out).sum(), rtol=1e-4, atol=1e-3)
    assert served == passes(3, 2)


def allocated_bytes(length):
    """All that a forward and a backward pass allocate."""
    inputs = qkv(1, 1, 1, length, length, 64)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        torch.autograd.grad(attention(*inputs, causal=True), inputs, inputs[0])
    field = "self_cpu_memory_usage" if DEVICE.type == "cpu" else "self_device_memory_usage"
    return sum(max(getattr(event, field), 0) for event in profiler.events())


def test_memory_grows_linearly(served):
    short, long = allocated_bytes(1024), allocated_bytes(10240)
    assert 8 * short < long < 11 * short
    assert 4 * 10240 * 64 * 4 <= long < 10240**2
    assert served == passes(2, 2)
