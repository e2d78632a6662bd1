"""Each sample serves the device on which its overload is registered."""

import torch

from . import FLOATS, call, samples

aten = torch.ops.aten
HALVES = (torch.bfloat16, torch.float16)
WITH_SINGLE = (torch.float32, *HALVES)


def qkv(make, m=136, n=136):
    return [make(2, 2, length, 64, low=-1, high=1) for length in (m, n, n)]


def by_position(make):
    return [each.transpose(1, 2).contiguous() for each in qkv(make)]


@samples("_scaled_dot_product_flash_attention_for_cpu.default", dtypes=FLOATS)
def several_blocks(make):
    yield call(*qkv(make, n=400), 0.0, True)


@samples("_scaled_dot_product_flash_attention.default", dtypes=HALVES)
def flash(make):
    yield call(*qkv(make, n=200), 0.0, True)


@samples("_scaled_dot_product_flash_attention_backward.default", dtypes=HALVES)
def flash_backward(make):
    inputs = qkv(make)
    out, logsumexp, _, _, m, n, state, unused, _ = aten._scaled_dot_product_flash_attention(
        *inputs, 0.0, True
    )
    yield call(qkv(make)[0], *inputs, out, logsumexp, None, None, m, n, 0.0, True, state, unused)


@samples("_flash_attention_forward.default", dtypes=HALVES)
def flash_with_a_window(make):
    yield call(
        *by_position(make), None, None, 136, 136, 0.0, False, False, window_size_left=40, window_size_right=3
    )


@samples("_flash_attention_backward.default", dtypes=HALVES)
def flash_by_position_backward(make):
    inputs, sequences = by_position(make), (None, None, 136, 136, 0.0, True)
    out, logsumexp, state, unused, _ = aten._flash_attention_forward(*inputs, *sequences, False)
    yield call(by_position(make)[0], *inputs, out, logsumexp, *sequences, state, unused)


@samples("_scaled_dot_product_efficient_attention.default", dtypes=WITH_SINGLE)
def efficient(make):
    yield call(*qkv(make, n=160), make(2, 2, 136, 160, low=-1, high=1), True)


@samples("_scaled_dot_product_efficient_attention_backward.default", dtypes=WITH_SINGLE)
def efficient_backward(make):
    inputs = *qkv(make, n=160), make(2, 2, 136, 160, low=-1, high=1)
    saved = aten._scaled_dot_product_efficient_attention(*inputs, True)
    yield call(qkv(make)[0], *inputs, *saved, 0.0, [True] * 4)


@samples("_scaled_dot_product_cudnn_attention.default", dtypes=HALVES)
def cudnn(make):
    yield call(*qkv(make), None, True, 0.0, True)


@samples("_scaled_dot_product_cudnn_attention_backward.default", dtypes=HALVES)
def cudnn_backward(make):
    inputs = qkv(make)
    out, logsumexp, _, _, m, n, seed, offset, _ = aten._scaled_dot_product_cudnn_attention(
        *inputs, None, True
    )
    yield call(qkv(make)[0], *inputs, out, logsumexp, seed, offset, None, None, None, m, n, 0.0, False)
