"""The calls whose kernels are compiled."""

import itertools
from functools import partial

import torch
import torch.nn.functional as F

import gems
from gems import fused

from ..conformance.calls import overload, tensors
from ..conformance.cases import Effort, _cases, _works
from ..conformance.registry import operators
from ..fused.test_fused_attention import paged
from ..fused.test_fused_contracts import ARGUMENTS, arguments_of, delta_rule_inputs
from ..ops.test_attention_back_ends import entry

_FEW = Effort(captured=3, written=8, layouts=0, awkward=0, mixed=0, errors=0, gradients=0)
_DTYPES = (torch.bfloat16, torch.float32, torch.int32, torch.int64, torch.bool)


def _blank(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype)


def _with_gradients(function, *inputs):
    out = function(*(each.requires_grad_() for each in inputs))
    return torch.autograd.grad(out, inputs, torch.empty_like(out))


def _attention(size, queries=4096):
    attend = partial(F.scaled_dot_product_attention, is_causal=queries > 1)
    q, k, v = (_blank(1, 2, length, size) for length in (queries, 4096, 4096))
    return _with_gradients(attend, q, k, v) if queries > 1 else attend(q, k, v)


def _attention_with_sinks(q, k, v, sinks):
    return fused.attention(q, k, v, causal=True, window=(127, 0), sinks=sinks)


def _latent_attention(heads, dtype=torch.bfloat16):
    parts = (part for rows in (heads, 64) for part in _blank(2, rows, 576, dtype=dtype).split([512, 64], -1))
    tables = _blank(2, 32, dtype=torch.int32)
    return fused.paged_latent_attention(*parts, tables, tables[:, 0], 0.1)


def _delta_rule(*inputs):
    return fused.gated_delta_rule(*inputs, use_qk_l2norm_in_kernel=True)[0]


def _layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def _cells():
    """torch has no CPU kernel that gems could stand in for, so these are planned directly."""
    state, workspace = _blank(64, 512), _blank(64, 5 * 512)
    for cell, gates in (("lstm", _blank(64, 4 * 512)), ("gru", _blank(64, 3 * 512))):
        entry(f"_thnn_fused_{cell}_cell")(gates, gates, state, gates[0], gates[1])
    entry("_thnn_fused_lstm_cell_backward_impl")(state, None, state, state, _blank(64, 4 * 512), True)
    entry("_thnn_fused_gru_cell_backward")(state, workspace, True)


def _channels_last(*shape):
    return _blank(*shape).contiguous(memory_format=torch.channels_last)


def _fp8():
    x, weight = (fused.quantize_fp8(_blank(2048, 2048), block) for block in (128, (128, 128)))
    fused.block_scaled_matmul(*x, *weight)
    for use_fast_accum in False, True:
        torch._scaled_mm(x[0], weight[0].T, *[torch.ones(())] * 2, None, None, torch.bfloat16, use_fast_accum)


def _quantized(layer, rows):
    return layer(_blank(rows, 256)), layer.weight


# The largest tiles, which need the most shared memory, and the kernels that only large inputs reach.
LARGE = {
    "mm": lambda: _with_gradients(torch.mm, _blank(2048, 2048), _blank(2048, 2048)),
    "mm in fp32": lambda: torch.mm(*[_blank(2048, 2048, dtype=torch.float32)] * 2),
    "linear in fp32": lambda: F.linear(*(_blank(rows, 2048, dtype=torch.float32) for rows in (64, 2048))),
    "conv2d": lambda: _with_gradients(F.conv2d, _blank(16, 128, 30, 30), _blank(128, 128, 3, 3)),
    "depthwise": lambda: F.conv2d(_blank(2, 64, 9, 9), _blank(64, 1, 3, 3), groups=64),
    "conv2d in boxes": lambda: F.conv2d(_channels_last(16, 192, 30, 30), _channels_last(192, 192, 3, 3)),
    "depthwise, channels last": lambda: _with_gradients(
        partial(F.conv2d, groups=64), _channels_last(2, 64, 20, 20), _blank(64, 1, 7, 7)
    ),
    "fp8": _fp8,
    "attention, 64": lambda: _attention(64),
    "attention, 128": lambda: _attention(128),
    "attention, decoding": lambda: _attention(64, queries=1),
    "attention with sinks": lambda: _with_gradients(
        _attention_with_sinks, *(_blank(1, 2, 4096, 64) for _ in "qkv"), _blank(2)
    ),
    "latent attention": lambda: _latent_attention(heads=128),
    "gated delta rule": lambda: _with_gradients(
        _delta_rule, *(_blank(1, 256, 2, 128) for _ in "qkv"), _blank(1, 256, 2), _blank(1, 256, 2)
    ),
    "experts, decoding": lambda: fused.mixture_of_experts(
        _blank(1, 2048),
        _blank(1, 2, dtype=torch.int64),
        _blank(1, 2),
        _blank(4, 1536, 2048),
        _blank(4, 2048, 768),
    ),
    "softmax": lambda: _blank(256, 32000).softmax(-1),
    "layer norm": lambda: _with_gradients(_layer_norm, _blank(4096, 8192), _blank(8192), _blank(8192)),
    "recurrent cells": _cells,
    "sort": lambda: _blank(2, 9001).sort(),
}


def of_aten_ops():
    """Each op's overloads, and calls of them. The list forms go last, since their kernel is the larger."""
    names = sorted(operators(), key=lambda name: name.startswith("_foreach"))
    for _, group in itertools.groupby(names, key=lambda name: name.partition(".")[0]):
        overloads = list(group)
        yield overloads, [partial(_run, call) for name in overloads for call in _samples(name)]


def _samples(name):
    """A few valid ones, in the first dtype that the overload takes. Those that gems declares go first."""
    declared = operators()[name].dtypes
    for dtype in sorted(_DTYPES, key=lambda dtype: dtype not in declared):
        if calls := [case.call for case in _cases(overload(name), dtype, _FEW) if _works(case.call)]:
            return calls
    return []


def _run(call):
    call.copy().run()


def of_fused_ops():
    for name in ARGUMENTS:
        yield name, partial(_with_backward_pass, getattr(fused, name), *arguments_of(name))
    yield "gated_delta_rule, decoding", partial(fused.gated_delta_rule, *delta_rule_inputs(1))
    cache, _ = paged([1, 2100], 16, 133)
    yield "paged_attention", partial(fused.paged_attention, torch.zeros(2, 6, 64), *cache)


def of_quantized_layers():
    for format, rows in itertools.product(("int8", "int4"), (1, 64)):
        layer = torch.nn.Linear(256, 256, dtype=torch.bfloat16)  # Here, where ops still compute.
        gems.quantize(layer, format)
        yield f"{format}, {rows} rows", partial(_quantized, layer, rows)


def _with_backward_pass(function, *arguments):
    results = [each for each in tensors(function(*arguments)) if each.requires_grad]
    torch.autograd.backward(results, list(map(torch.empty_like, results)))
