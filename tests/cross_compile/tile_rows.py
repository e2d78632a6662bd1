"""Calls that reach the rows of the tile tables whose blocks `tl.dot` keeps in shared memory.

That memory grows with the dtype and the head size, and depends on which way a matrix lies.
"""

import itertools
from functools import partial

import torch
import torch.nn.functional as F

from gems import fused

from .calls import _blank, _delta_rule, _latent_attention, _with_gradients


def _product(dtype, m, k, n):
    return _with_gradients(F.linear, _blank(m, k, dtype=dtype), _blank(n, k, dtype=dtype))


def _convolution(dtype, batch, channels, side):
    x = _blank(batch, side, side, channels, dtype=dtype).permute(0, 3, 1, 2)
    return _with_gradients(F.conv2d, x, _blank(channels, channels, 3, 3, dtype=dtype))


def _masked_attention(dtype, size, queries):
    q, k, v = (_blank(1, 2, length, size, dtype=dtype) for length in (queries, 1024, 1024))
    attend = partial(fused.attention, mask=_blank(queries, 1024, dtype=dtype))
    return _with_gradients(attend, q, k, v) if queries > 1 else attend(q, k, v)


def _chunked_delta_rule(dtype, size):
    shapes = [(1, 256, 2, size)] * 3 + [(1, 256, 2)] * 2
    return _with_gradients(_delta_rule, *(_blank(*shape, dtype=dtype) for shape in shapes))


def _experts(dtype, tokens):
    def mixture(x, weights, *matrices):
        return fused.mixture_of_experts(x, torch.zeros(tokens, 2, dtype=torch.int64), weights, *matrices)

    shapes = (tokens, 256), (tokens, 2), (4, 512, 256), (4, 256, 256)
    return _with_gradients(mixture, *(_blank(*shape, dtype=dtype) for shape in shapes))


def _cases(dtype):
    """Each is a name, a function, and its sizes."""
    yield "product", _product, (4096, 4096, 4096)
    yield "convolution", _convolution, (16, 128, 30)
    if dtype == torch.float64:  # It takes each table's last row, and its large heads fit few GPUs.
        yield "attention", _masked_attention, (64, 1024)
        return
    for sizes in ((8, 4096, 4096), (48, 4096, 512), (512, 4096, 16), (256, 4096, 512)):
        yield "product", _product, sizes
    yield "convolution", _convolution, (4, 64, 18)
    for sizes in itertools.product((128, 256), (1, 1024)):
        yield "attention", _masked_attention, sizes
    yield "latent attention", lambda dtype, heads: _latent_attention(heads, dtype), (128,)
    for size in (128, 256):
        yield "delta rule", _chunked_delta_rule, (size,)
    for tokens in (16, 1024):
        yield "experts", _experts, (tokens,)


CALLS = {
    f"{name} {sizes} in {dtype}": partial(function, dtype, *sizes)
    for dtype in (torch.float16, torch.float32, torch.float64)
    for name, function, sizes in _cases(dtype)
}
