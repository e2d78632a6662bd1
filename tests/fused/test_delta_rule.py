import math

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.fused import gated_delta_rule

from ..support import DEVICE
from .references import assert_near, values_and_gradients

EVERYTHING = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}


def reference(
    q, k, v, g, beta, state=None, *, scale=None, output_final_state=False, use_qk_l2norm_in_kernel=False
):
    if use_qk_l2norm_in_kernel:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    if state is None:
        state = v.new_zeros(v.shape[0], v.shape[2], k.shape[3], v.shape[3])
    outs = []
    for query, key, value, decay, rate in zip(*(x.unbind(1) for x in (q, k, v, g.exp(), beta)), strict=True):
        state = state * decay[..., None, None]
        correction = rate[..., None] * (value - (key[..., None] * state).sum(-2))
        state = state + key[..., None] * correction[..., None, :]
        outs.append((query[..., None] * state).sum(-2))
    out = torch.stack(outs, 1) * (q.shape[3] ** -0.5 if scale is None else scale)
    return (out, state) if output_final_state else (out,)


def inputs(batch, length, key_heads=2, heads=4, key_size=24, value_size=40, dtype=torch.float32):
    """As a model has them: q, k and v are parts of one projection, and g and the state are in fp32."""
    sizes = [key_heads * key_size] * 2 + [heads * value_size]
    q, k, v = torch.randn(batch, length, sum(sizes), device=DEVICE).to(dtype).split(sizes, -1)
    q, k = (x.unflatten(2, (key_heads, key_size)) for x in (q, k))
    wide = {"device": DEVICE, "dtype": torch.promote_types(dtype, torch.float32)}
    g = -torch.rand(batch, length, heads, **wide) * torch.logspace(-2, 0.5, heads, **wide)
    beta = torch.rand(batch, length, heads, device=DEVICE).to(dtype)
    state = torch.randn(batch, heads, key_size, value_size, **wide)
    return [q, k, v.unflatten(2, (heads, value_size)), g, beta, state]


def check(arguments, **options):
    """Values and all gradients are near those of the definition in fp64."""

    def ours(*arguments, **options):
        return [each for each in gated_delta_rule(*arguments, **options) if each is not None]

    with gems.record() as calls:
        results, gradients = values_and_gradients(ours, arguments, options)
    assert calls.handled == {"gems.gated_delta_rule": 1, "gems.gated_delta_rule_backward": 1}
    exact, exact_gradients = values_and_gradients(reference, arguments, options, torch.float64)
    for actual, expected in zip(results + gradients, exact + exact_gradients, strict=True):
        assert_near(actual, expected, arguments[0].dtype)
    return results


@pytest.mark.parametrize("length", [1, 3, 64, 150])
def test_both_forms(length):
    check(inputs(2, length), **EVERYTHING)


def test_half_types_keep_their_state_in_fp32():
    out, state = check(inputs(1, 70, 2, 2, 128, 128, torch.bfloat16), **EVERYTHING)
    assert (out.dtype, state.dtype) == (torch.bfloat16, torch.float32) and out.is_contiguous()


@pytest.mark.full
@pytest.mark.parametrize("length", [2, 100])
def test_without_a_state_or_norms(length):
    q, k, *rest, _ = inputs(2, length)
    (_,) = check([q, F.normalize(k, dim=-1), *rest], scale=0.7)


def test_decays_that_forget_everything_or_nothing():
    q, k, v, g, beta, state = inputs(2, 150)
    g[..., 0], g[:, ::7, 1], g[:, 5::40, 2], g[..., 3] = 0, -3000, -math.inf, g[..., 3] * 10
    beta[:, ::3], beta[:, 1::3] = 0, 1
    check([q, k, v, g, beta, state], **EVERYTHING)


def test_weak_decays_keep_their_digits_after_strong_ones():
    """The logarithms' running sum is in the hundreds by the time that the weak ones join it."""
    q, k, v, g, beta, state = inputs(2, 150)
    g[:, torch.arange(150) % 16 < 10] = -47.3
    check([q, k, v, g, beta, state], **EVERYTHING)


def test_one_key_written_again_and_again():
    """The powers of this chunk's triangular matrix are huge, though its inverse is not."""
    q, k, v, g, beta, state = inputs(2, 150)
    k[:] = k[:, :1].clone()
    with gems.record() as calls:
        results = gated_delta_rule(q, k, v, g * 0, beta * 0 + 1, state, **EVERYTHING)
    assert calls.handled == {"gems.gated_delta_rule": 1}
    exact = reference(*(x.double() for x in (q, k, v, g * 0, beta * 0 + 1, state)), **EVERYTHING)
    for actual, expected in zip(results, exact, strict=True):
        assert_near(actual, expected, torch.float32)


def test_decoding_goes_on_where_the_prompt_ended():
    *sequence, initial_state = inputs(2, 74)
    state, outs = initial_state, []
    with gems.record() as calls:
        for part in zip(*(x.split([70, 1, 3], 1) for x in sequence), strict=True):
            out, state = gated_delta_rule(*part, state, **EVERYTHING)
            outs.append(out)
    assert calls.handled == {"gems.gated_delta_rule": 3}
    exact = reference(*(x.double() for x in (*sequence, initial_state)), **EVERYTHING)
    for actual, expected in zip((torch.cat(outs, 1), state), exact, strict=True):
        assert_near(actual, expected, torch.float32)


def test_no_tokens_leave_the_state_alone():
    *sequence, state = inputs(2, 0)
    with gems.record() as calls:
        out, final_state = gated_delta_rule(*sequence, state.requires_grad_(), **EVERYTHING)
        (gradient,) = torch.autograd.grad(final_state, state, state)
    assert calls.handled == {"gems.gated_delta_rule": 1, "gems.gated_delta_rule_backward": 1}
    assert out.shape == (2, 0, 4, 40) and torch.equal(final_state, state) and torch.equal(gradient, state)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "shape",
    [(1, 5, 1, 1, 2, 1), (3, 129, 1, 3, 96, 200), (1, 65, 2, 2, 256, 64), (2, 256, 2, 4, 128, 256),
     (2, 200, 2, 2, 64, 64)],
)  # fmt: skip
def test_shapes_and_dtypes(shape, dtype):
    check(inputs(*shape, dtype), **EVERYTHING)


@pytest.mark.full
@pytest.mark.parametrize("dtype, sizes", [(torch.float32, (24, 40)), (torch.bfloat16, (128, 128))])
def test_any_strides(dtype, sizes):
    check([x.mT.contiguous().mT for x in inputs(2, 70, 2, 4, *sizes, dtype)], **EVERYTHING)


@pytest.mark.full
@pytest.mark.parametrize("form, length", [("chunk", 100), ("recurrent", 2)])
def test_stands_in_for_transformers(form, length):
    model = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    q, k, v, g, beta, state = inputs(2, length, key_heads=4)
    named = {"g": g, "beta": beta, "initial_state": state, **EVERYTHING}
    with gems.record() as calls:
        ours = gated_delta_rule(q, k, v, **named)
    assert calls.handled == {"gems.gated_delta_rule": 1}
    torch.testing.assert_close(ours, getattr(model, f"torch_{form}_gated_delta_rule")(q, k, v, **named))


def test_a_second_derivative_is_refused():
    q, *rest = inputs(2, 3)
    with gems.record() as calls:
        out, _ = gated_delta_rule(q.requires_grad_(), *rest, **EVERYTHING)
        (gradient,) = torch.autograd.grad(out.square().sum(), q, create_graph=True)
    assert calls.handled == {"gems.gated_delta_rule": 1, "gems.gated_delta_rule_backward": 1}
    with pytest.raises(NotImplementedError, match="cannot be differentiated"):
        gradient.sum().backward()


def test_bad_arguments_are_explained():
    q, k, v, g, beta, state = inputs(2, 3)
    for message, arguments in {
        "batch, length, heads": (q[0], k[0], v[0], g, beta),
        "one dtype": (q, k, v.double(), g, beta),
        "k must have the shape": (q, k[..., 1:], v, g, beta),
        "one length": (q, k, v[:, 1:], g, beta),
        "multiple of": (q, k, v[:, :, 1:], g, beta),
        "from 1 to 256": inputs(1, 1, key_size=257),
        "beta must have the shape": (q, k, v, g, beta[..., None]),
        "g must hold floats": (q, k, v, g.long(), beta),
        "initial_state must have the shape": (q, k, v, g, beta, state.mT),
    }.items():
        with pytest.raises(ValueError, match=f"gems.fused.gated_delta_rule: .*{message}"):
            gated_delta_rule(*arguments)
