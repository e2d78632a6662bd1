"""Shapes are batch x heads x length x head size. Stock is torch's default back end, or its flash one."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..case import Case, PerDevice, Shapes, at_least

CPU_HEADS, GPU_HEADS = "2x12x512x64 | 1x9x256x64 1x8x2048x128 3x5x333x40", "4x16x4096x64 4x16x4096x128"
HEADS = Shapes(CPU_HEADS, f"{GPU_HEADS} | 8x12x512x64 3x5x1333x40")
GPU_ONLY = Shapes("", GPU_HEADS)
GROUPED = Shapes("", "1x32x3000x128 4x32x3000x128")
DTYPES = PerDevice("float32 | bfloat16", "bfloat16 | float16")

full = F.scaled_dot_product_attention
causal = partial(full, is_causal=True)
grouped = partial(causal, enable_gqa=True)


def flash(q, k, v):
    # The check's wider reference is in fp32, which the flash back end refuses.
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if q.element_size() == 2 else SDPBackend.EFFICIENT_ATTENTION):
        return causal(q, k, v)


def and_backward(attend):
    return lambda q, k, v, gradient: torch.autograd.grad(attend(q, k, v), (q, k, v), gradient)


def qkv(make, batch, heads, length, size):
    return [make(batch, heads, length, size) for _ in "qkv"]


def one_query(make, batch, heads, length, size):
    return [make(batch, heads, 1, size), *qkv(make, batch, heads, length, size)[1:]]


def trained(make, batch, heads, length, size):
    shape = batch, heads, length, size
    return [*(tensor.requires_grad_() for tensor in qkv(make, *shape)), make(*shape)]


def on_shared_keys(inputs):
    """Four heads of queries share each head of keys and values."""

    def shared(make, batch, heads, length, size):
        all_heads = inputs(make, batch, heads, length, size)
        return [all_heads[0], *inputs(make, batch, heads // 4, length, size)[1:3], *all_heads[3:]]

    return shared


def flops(products):
    """A causal product counts as half of one."""
    return lambda batch, heads, length, size: int(products * 2 * batch * heads * length**2 * size)


Attention = partial(Case, dtypes=DTYPES)

CASES = [
    Attention("attention", causal, qkv, HEADS, at_least(1.2, 0.8), flops(1)),
    Attention("attention_full", full, qkv, HEADS, at_least(1.2, None), flops(2)),
    Attention("attention_train", and_backward(causal), trained, HEADS, at_least(1.2, 0.8), flops(3.5)),
    Attention("attention_one_query", full, one_query, HEADS, at_least(None, None), quick=False),
    Attention("attention_grouped", grouped, on_shared_keys(qkv), GROUPED, at_least(None, 0.9), flops(1)),
    Attention(
        "attention_grouped_train",
        and_backward(grouped),
        on_shared_keys(trained),
        GROUPED,
        at_least(None, 0.9),
        flops(3.5),
    ),
    Attention("attention_flash", flash, qkv, GPU_ONLY, at_least(None, 1.0), flops(1)),
    Attention(
        "attention_flash_train", and_backward(flash), trained, GPU_ONLY, at_least(None, 1.0), flops(3.5)
    ),
]
