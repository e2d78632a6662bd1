"""`scaled_dot_product_attention`, on whichever back end torch picks."""

import math
from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

import gems
from gems.backends import tiles
from gems.backends.selection import selected_backend
from gems.dispatch.catalogue import operators_of
from gems.dispatch.entry import forget_plans
from gems.interop.torch_internals import BATCHES_3D_ATTENTION

from ..attention_reference import assert_near, assert_near_with_gradients, normal, qkv, reference
from ..support import DEVICE, check, check_raises, make

sdpa = F.scaled_dot_product_attention
CPU_FLASH = "_scaled_dot_product_flash_attention_for_cpu"
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="the CPU's overloads")


@contextmanager
def gems_attention():
    """Only attention is on gems, so that a reference is torch's own."""
    names = [name for name, each in operators_of(selected_backend()).items() if each.family == "attention"]
    with gems.use_gems(only=names, force=True), gems.record() as calls:
        yield calls
    assert not calls.fallbacks


def passes(calls):
    """How many forward and backward passes gems served."""
    backward = sum(count for name, count in calls.handled.items() if "backward" in name)
    return calls.handled.total() - backward, backward


@pytest.mark.parametrize(
    ("shape", "causal", "dtype"),
    [
        pytest.param((2, 4, 2, 300, 333, 64), True, torch.float32, marks=pytest.mark.quick),
        ((1, 2, 2, 333, 200, 64), True, torch.float32),
        ((5, 4, 4, 257, 256, 64), True, torch.float32),
        ((1, 2, 1, 130, 270, 40), False, torch.bfloat16),
        pytest.param((1, 2, 1, 70, 70, 256), True, torch.float16, marks=pytest.mark.full),
        pytest.param((1, 2, 2, 150, 140, 3), True, torch.float64, marks=pytest.mark.full),
    ],
)
def test_values_and_gradients(shape, causal, dtype):
    inputs = qkv(*shape, dtype=dtype)
    with gems_attention() as calls:
        out = sdpa(*inputs, is_causal=causal, enable_gqa=shape[1] != shape[2])
        assert_near_with_gradients(out, reference(*inputs, causal=causal), inputs)
    assert passes(calls) == (1, 1)


@pytest.mark.parametrize("shape", [(2, 6, 2, 1, 77, 64), (1, 2, 2, 1, 5000, 64), (1, 8, 2, 3, 2500, 64)])
def test_decoding(shape):
    inputs = qkv(*shape)
    with gems_attention() as calls, torch.inference_mode():
        assert_near(sdpa(*inputs, enable_gqa=True), reference(*inputs))
    assert passes(calls) == (1, 0)


@on_cpu
@pytest.mark.parametrize("mask_shape", [(2, 1, 70, 150), (70, 150)])
def test_masked_rows_logsumexp_and_strides_are_torchs(mask_shape):
    q, k, v = (normal(2, length, 3, 64).transpose(1, 2) for length in (70, 150, 150))
    mask = torch.randn(mask_shape)
    mask[..., 3, :], mask[..., 4, :], mask[..., 5, :140] = -math.inf, torch.finfo().min, -math.inf
    served = [f"{CPU_FLASH}.default", f"{CPU_FLASH}_backward.default"]
    out, _ = check(getattr(torch.ops.aten, CPU_FLASH), q, k, v, attn_mask=mask, served=served, grad=True)
    assert not out[:, :, 3].any()
    assert_near(out[:, :, 4], v.mean(2))


def test_nan_stays_in_its_row_and_large_scores_do_not_overflow():
    q, k, v = (each.detach() for each in qkv(1, 2, 2, 200, 200, 64))
    q[0, 0, 7, 1] = math.nan
    q[0, 1] *= 1e15
    with gems_attention():
        out = sdpa(q, k, v, is_causal=True)
    assert out.isnan().any(3).nonzero().tolist() == [[0, 0, 7]]
    assert_near(out[:, 1], reference(q, k, v, causal=True)[:, 1])


@on_cpu
def test_a_saturated_softmax_is_as_accurate_as_torchs():
    *inputs, grad = (make(400, 4, 6, 8).requires_grad_() for _ in range(4))

    def results(out):
        return out, *torch.autograd.grad(out, inputs, grad.to(out.dtype))

    exact, stock = results(reference(*inputs, causal=True)), results(sdpa(*inputs, is_causal=True))
    with gems_attention() as calls:
        ours = results(sdpa(*inputs, is_causal=True))
    assert passes(calls) == (1, 1)
    for mine, theirs, true in zip(ours, stock, exact, strict=True):
        assert (mine - true).norm() < 1.5 * (theirs - true).norm()


@on_cpu
def test_the_loops_that_a_gpu_takes(monkeypatch):
    def as_on_a_gpu(backend, table, facts, row):
        tile = {"BLOCK_M": 32, "BLOCK_N": 64, "GROUP": 4, "FMA": True, "DESCRIPTORS": True}
        return tile if table.startswith("attention") else row

    inputs = qkv(3, 2, 2, 200, 170, 48)
    monkeypatch.setattr(tiles, "adjusters", [as_on_a_gpu])
    forget_plans()
    try:
        with gems_attention():
            assert_near_with_gradients(sdpa(*inputs, is_causal=True), reference(*inputs, causal=True), inputs)
    finally:
        forget_plans()


def test_gradients_are_the_same_on_every_run_and_thread_count():
    inputs, threads, runs = qkv(1, 4, 2, 300, 300, 64), torch.get_num_threads(), []
    try:
        for count in (1, 3, 3):
            torch.set_num_threads(count)
            with gems_attention():
                runs.append(
                    torch.autograd.grad(sdpa(*inputs, is_causal=True, enable_gqa=True), inputs, inputs[0])
                )
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(*pair) for run in runs[1:] for pair in zip(run, runs[0], strict=True))


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 40, 64)] * 3,
        [(40, 64)] * 3,
        [(2, 2, 3, 40, 64), (2, 1, 3, 50, 64), (1, 3, 50, 64)],
    ],
)
def test_shapes_for_which_torch_builds_the_score_matrix(shapes):
    inputs = [normal(*shape) for shape in shapes]
    expected = sdpa(*inputs, is_causal=True)
    with gems_attention() as calls:
        out = sdpa(*inputs, is_causal=True)
    assert out.stride() == expected.stride()
    assert_near_with_gradients(out, expected, inputs)
    is_fused_by_torch = out.ndim == 3 and BATCHES_3D_ATTENTION
    assert calls.handled.total() == 1 and calls.handled["gems.attention"] == (not is_fused_by_torch)


def laid_out(shape, layout, dtype=torch.float32):
    order = list(range(len(shape)))
    if layout == "transposed":
        order[-2:] = reversed(order[-2:])
    elif layout == "by position":
        order[-3:-1] = reversed(order[-3:-1])
    return torch.empty_permuted(shape, order, dtype=dtype, device=DEVICE).normal_().requires_grad_()


def layouts_of_both_passes(inputs, **options):
    out = sdpa(*inputs, **options)
    with torch.no_grad():
        inferred = sdpa(*inputs, **options)
    results = out, inferred, *torch.autograd.grad(out, inputs, torch.ones_like(out))
    strides = [[step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1] for x in results]
    return strides, out._is_view(), inferred._is_view()


@pytest.mark.parametrize(
    ("q_leading", "k_leading", "layout", "is_served"),
    [
        ((2, 3), (2, 3), "contiguous", True),
        ((2, 3), (2, 3), "by position", True),
        ((2, 4), (2, 2), "by position", True),
        ((2, 3), (1, 3), "contiguous", True),
        ((2, 2, 3), (2, 1, 3), "by position", True),
        ((3,), (3,), "by position", True),
        ((1,), (1,), "contiguous", True),
        ((), (), "contiguous", True),
        ((), (), "transposed", False),
        ((3,), (), "contiguous", False),
        ((3,), (1,), "transposed", BATCHES_3D_ATTENTION),
    ],
)
def test_layouts_and_views_are_torchs_with_dropout(q_leading, k_leading, layout, is_served):
    inputs = [laid_out((*q_leading, 5, 16), layout), *(laid_out((*k_leading, 7, 16), layout) for _ in "kv")]
    options = {"dropout_p": 0.1, "enable_gqa": q_leading == (2, 4)}
    expected = layouts_of_both_passes(inputs, **options)
    with gems_attention() as calls:
        assert layouts_of_both_passes(inputs, **options) == expected
    assert calls.handled["gems.attention_backward"] == is_served


@pytest.mark.parametrize("layout", ["contiguous", "by position"])
@pytest.mark.parametrize(
    ("back_end", "head_size", "dropout"),
    [("FLASH_ATTENTION", 64, 0.0)]
    if DEVICE.type == "cpu"
    else [
        (back_end, head_size, dropout)
        for back_end in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION")
        for head_size in (64, 60)[: 1 + (back_end == "FLASH_ATTENTION")]
        for dropout in (0.0, 0.25)
    ],
)
def test_layouts_and_views_are_each_back_ends(back_end, head_size, dropout, layout):
    inputs = [laid_out((2, 3, length, head_size), layout, torch.bfloat16) for length in (130, 140, 140)]
    with sdpa_kernel(getattr(SDPBackend, back_end)):
        expected = layouts_of_both_passes(inputs, dropout_p=dropout)
        with gems_attention() as calls:
            assert layouts_of_both_passes(inputs, dropout_p=dropout) == expected
    assert passes(calls) == (2, 1)


@pytest.mark.parametrize("huge", [torch.finfo().min, -1e9])
def test_rows_under_a_huge_finite_mask_where_torch_builds_the_scores(huge):
    inputs, mask = [normal(2, length, 40) for length in (70, 150, 150)], normal(70, 150)
    mask.detach()[:30] = huge
    with sdpa_kernel(SDPBackend.MATH):
        expected = sdpa(*inputs, mask)
    with gems_attention() as calls:
        assert_near_with_gradients(sdpa(*inputs, mask), expected, [*inputs, mask])
    assert passes(calls) == (1, 1)


def test_split_keys_under_a_huge_finite_mask():
    q, k, v = (each.detach() for each in qkv(1, 2, 2, 3, 2500, 64))
    mask = torch.zeros(3, 2500, device=DEVICE)
    mask[0], mask[1], mask[2, :2000] = torch.finfo().min, -1e9, -1e9
    with sdpa_kernel(SDPBackend.MATH):
        expected = sdpa(q, k, v, mask)
    with gems_attention() as calls:
        assert_near(sdpa(q, k, v, mask), expected)
    assert passes(calls) == (1, 0)


def test_a_learned_mask_odd_strides_and_a_second_derivative():
    q, k, v = qkv(2, 2, 2, 40, 64, 80, 12, dtype=torch.float64)
    mask = normal(2, 1, 64, dtype=torch.float64)
    inputs, arguments = (q, k, v, mask), (q[..., ::2], k.mT.contiguous().mT[..., :40], v, mask)
    with gems_attention() as calls:
        assert_near_with_gradients(sdpa(*arguments), reference(*arguments), inputs)
        out = sdpa(*arguments)
    assert passes(calls) == (2, 1)

    def curvature(out):
        slopes = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), inputs)

    arguments = q[..., ::2], k[..., :40], v, mask
    for pair in zip(curvature(out), curvature(reference(*arguments)), strict=True):
        assert_near(*pair)


def test_a_dual_gradient_keeps_its_tangent():
    q, grads = (
        normal(1, 1, 2, 5, 8, dtype=torch.float64),
        normal(2, 1, 1, 2, 5, 8, dtype=torch.float64).detach(),
    )

    def dual_gradient():
        out = sdpa(q, q, q)
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(*torch.autograd.grad(out, q, forward_ad.make_dual(*grads)))

    expected = dual_gradient()
    with gems_attention() as calls:
        torch.testing.assert_close(dual_gradient(), expected)
    assert calls.handled["gems.attention"] == 1


def test_dropout_has_gems_backward_even_after_gems_is_disabled():
    q, k, v = qkv(1, 2, 2, 100, 100, 64)
    with gems_attention() as calls:
        out = sdpa(q, k, v, dropout_p=0.5, is_causal=True)
    assert calls.handled == {"gems.attention": 1}
    grad = torch.randn_like(out)
    (dv,) = torch.autograd.grad(out, v, grad)
    # The output is linear in v, so this holds only if both passes dropped the same weights.
    torch.testing.assert_close((dv * v).sum(), (grad * out).sum(), rtol=1e-4, atol=1e-3)


def test_the_result_may_change_in_place_where_torch_builds_the_scores():
    inputs = [normal(1, 1, 1, 130, 40) for _ in range(3)]
    with gems_attention() as calls:
        out = sdpa(*inputs).mul_(2)
    assert calls.handled["gems.attention"] == 1
    assert_near_with_gradients(out, reference(*inputs) * 2, inputs)


def test_training_with_a_mask_that_was_made_in_inference_mode():
    inputs = [normal(1, 1, 2, 130, 40) for _ in range(3)]
    with torch.inference_mode():
        mask = torch.ones(130, 130, dtype=torch.bool, device=DEVICE).tril()
    with gems_attention() as calls:
        out = sdpa(*inputs, mask)
        assert not calls.handled["gems.attention"]  # It could not save this mask, so torch takes the call.
        sdpa(*inputs, mask.clone())
    assert calls.handled["gems.attention"] == 1
    assert_near_with_gradients(out, reference(*inputs, causal=True), inputs)


def test_autocast_applies():
    inputs = [normal(1, 1, 2, 130, 40) for _ in range(3)]
    with gems_attention() as calls, torch.autocast(DEVICE.type, torch.bfloat16):
        out = sdpa(*inputs)
    assert out.dtype == torch.bfloat16 and calls.handled["gems.attention"] == 1
    assert_near_with_gradients(out, reference(*inputs), inputs)


def test_transforms_and_an_explicit_choice_of_math_stay_with_torch():
    q, k, v = (normal(1, 1, 3, 40, 64) for _ in range(3))

    def tangent():
        return torch.func.jvp(lambda q: sdpa(q, k, v), (q,), (k,))[1]

    expected = tangent()
    with gems_attention() as calls:
        assert torch.equal(tangent(), expected)
        compiled = torch.compile(lambda *inputs: sdpa(*inputs), backend="aot_eager", fullgraph=True)
        assert_near_with_gradients(compiled(q, k, v), reference(q, k, v), (q, k, v))
        with sdpa_kernel(SDPBackend.MATH):
            sdpa(q, k, v)
    assert not calls.handled


def test_errors_are_torchs():
    q, k, v = (torch.ones(3, 4, 8, device=DEVICE) for _ in range(3))
    check_raises(sdpa, q, k.double(), v)
    check_raises(sdpa, q, k[:2], v[:2])
    check_raises(sdpa, q, k[:2], v[:2], enable_gqa=True)
    check_raises(sdpa, q, k, v, q[..., :5])
    check_raises(sdpa, q, k, v, q[..., :4].long())
    check_raises(sdpa, q, k, v, q[..., :4], is_causal=True)
    check_raises(sdpa, q, k, v, dropout_p=1.5)
    check_raises(sdpa, q[0, 0], k[0, 0], v[0, 0])
