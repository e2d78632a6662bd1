"""The gated delta rule, against transformers' own. Shapes are batch x length x heads x size."""

import importlib
import inspect
from functools import cache, partial

import torch

from gems import fused

from ..case import Case, Shapes, at_least

PROMPTS = Shapes("1x1024x32x128 | 4x333x8x96", "4x4096x32x128 | 1x1333x32x128")
STEPS = Shapes("1x1x32x128 | 8x1x32x128", "64x1x32x128 | 1x1x32x128")


@cache
def of_transformers(form):
    """Without the wrapper that would call flash-linear-attention where that is installed."""
    from transformers.models.qwen3_next import modeling_qwen3_next

    return inspect.unwrap(getattr(modeling_qwen3_next, f"torch_{form}_gated_delta_rule"))


def run(rule, q, k, v, g, beta, state):
    return rule(q, k, v, g, beta, initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=True)


def stock(form):
    return lambda *inputs: run(of_transformers(form), *inputs)


def of_fla(name):
    def rule(q, k, v, g, beta, **options):
        function = getattr(importlib.import_module("fla.ops.gated_delta_rule"), name)
        return function(q, k, v, g=g, beta=beta, **options)

    return partial(run, rule)


def and_backward(rule):
    return lambda *inputs: torch.autograd.grad(rule(*inputs[:-1])[0], inputs[:-1], inputs[-1])


def sequence(make, batch, length, heads, size):
    q, k, v = (make(batch, length, heads, size) for _ in "qkv")
    g, beta = make(batch, length, heads).float().abs() * -0.1, make(batch, length, heads).sigmoid()
    return [q, k, v, g, beta, make(batch, heads, size, size).float()]


def trained(make, *shape):
    return [*(tensor.requires_grad_() for tensor in sequence(make, *shape)), make(*shape)]


def flops(passes):
    """Those of the three products with the state."""
    return lambda batch, length, heads, size: passes * 6 * batch * length * heads * size**2


def case(suffix, call, inputs, shapes, target, **options):
    name = f"fused_gated_delta_rule{suffix}"
    return Case(name, call, inputs, shapes, at_least(target, 1.0), quick=False, **options)


ours = partial(run, fused.gated_delta_rule)
OF_FLA = {
    "fused_gated_delta_rule": of_fla("chunk_gated_delta_rule"),
    "fused_gated_delta_rule_train": and_backward(of_fla("chunk_gated_delta_rule")),
    "fused_gated_delta_rule_decode": of_fla("fused_recurrent_gated_delta_rule"),
}

CASES = [
    case("", stock("chunk"), sequence, PROMPTS, 3.0, kernel=ours, flops=flops(1)),
    case(
        "_train",
        and_backward(stock("chunk")),
        trained,
        PROMPTS,
        1.0,
        kernel=and_backward(ours),
        flops=flops(3),
    ),
    case("_decode", stock("recurrent"), sequence, STEPS, 1.0, kernel=ours),
]
