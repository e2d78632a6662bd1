"""Small torch programs that make the calls of models. Only the aten ops that a probe names are timed."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .draws import Draw

Program = Callable[[Draw], Any]
Function = Callable[..., Tensor]


class Probe(NamedTuple):
    program: Program
    ops: frozenset[str]
    share: float  # Of the sweep's time, relative to the others.


PROBES: dict[str, Probe] = {}


def probe(ops: str, share: float = 1) -> Callable[[Program], Program]:
    def declare(program: Program) -> Program:
        PROBES[program.__name__] = Probe(program, frozenset(ops.split()), share)
        return program

    return declare


def _run(draw: Draw, function: Function, *inputs: Any, backward: float = 0.5) -> None:
    """`backward` is the chance that the backward pass runs too."""
    if not draw.chance(backward):
        function(*inputs)
        return
    leaves = [each for each in inputs if isinstance(each, Tensor) and each.is_floating_point()]
    out = function(
        *(each.requires_grad_() if any(each is leaf for leaf in leaves) else each for each in inputs)
    )
    torch.autograd.grad(out, leaves, torch.empty_like(out).copy_(draw.tensor(*out.shape)), allow_unused=True)


# Products


def _product_sizes(draw: Draw, products: int) -> tuple[int, int, int]:
    most = min(products, draw.most_elements)
    k = draw.width(min(most, 8192 if draw.is_like_a_model else 200_000))
    n = draw.width(min(most // k, 150_000 if draw.chance(0.15) else 8192))
    most_rows = min(products // (k * n), draw.most_elements // max(k, n))
    return draw.size(1, min(most_rows, 8)) if draw.chance(0.25) else max(most_rows, 1), k, n


@probe("mm addmm", share=24)
def linear(draw: Draw) -> None:
    m, k, n = _product_sizes(draw, draw.products())
    weight = draw.tensor(n, k) if draw.chance(0.7) else draw.tensor(k, n).T
    bias = draw.tensor(n) if draw.chance(0.5) else None
    _run(draw, F.linear, draw.tensor(m, k), weight, bias, backward=0.25)


@probe("bmm baddbmm", share=3)
def batched_product(draw: Draw) -> None:
    products = draw.products()
    batch = draw.size(1, min(products // 16, 4096))
    m, k, n = (draw.size(1, min(4 * (products / batch) ** (1 / 3), 2048)) for _ in "mkn")
    batch = max(min(batch, draw.most_elements // max(m * k, k * n, m * n)), 1)
    right = draw.tensor(batch, k, n) if draw.chance(0.5) else draw.tensor(batch, n, k).mT
    _run(draw, torch.bmm, draw.tensor(batch, m, k), right, backward=0.3)


@probe("convolution convolution_backward", share=16)
def convolution(draw: Draw) -> None:
    kind = draw.choice(["dense"] * 6 + ["depthwise"] * 2 + ["grouped", "transposed", "1d"])
    size = draw.choice([3, 3, 5, 7] if kind == "depthwise" else [1, 1, 1, 3, 3, 3, 3, 2, 7, 16])
    stride = size if size in (2, 16) else draw.choice([1, 1, 1, 2])
    inputs = 3 if size >= 7 and kind == "dense" else draw.width(1280)
    outputs = inputs if kind == "depthwise" else draw.width(1280)
    groups = {"depthwise": inputs, "grouped": math.gcd(inputs, outputs, 32)}.get(kind, 1)
    rank = 1 if kind == "1d" else 2
    filters = (outputs, inputs // groups, *[size] * rank)
    if math.prod(filters) > draw.most_elements:
        return
    positions = min(
        draw.products() / math.prod(filters), draw.most_elements / max(inputs * stride**rank, outputs) / 2
    )
    batch = draw.size(1, min(positions / 49, 64))
    side = max(min(int((positions / batch) ** (1 / rank)) * stride, 4096 if rank == 1 else 256), size)
    shape = (batch, inputs, *[side] * rank)
    x = draw.image_tensor(*shape) if rank == 2 else draw.tensor(*shape)
    function: Function = F.conv1d if rank == 1 else F.conv2d
    if kind == "transposed":
        function, filters = F.conv_transpose2d, (inputs, outputs, size, size)
        x = x[..., : -(-side // stride), : -(-side // stride)].clone()
    function = partial(function, stride=stride, padding=size // 2 * (size % 2), groups=groups)
    _run(
        draw,
        function,
        x,
        draw.tensor(*filters),
        draw.tensor(outputs) if draw.chance(0.5) else None,
        backward=0.2,
    )


@probe(
    """
    _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention_for_cpu_backward
    _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_backward
    _scaled_dot_product_efficient_attention _scaled_dot_product_efficient_attention_backward
    _scaled_dot_product_cudnn_attention _scaled_dot_product_cudnn_attention_backward
    """,
    share=12,
)
def attention(draw: Draw) -> None:
    head_size = draw.choice([32, 64, 64, 64, 128] if draw.is_like_a_model else [8, 16, 40, 64, 80, 160])
    scores = draw.products() // (2 * head_size) + 1
    if draw.chance(0.25):  # Decoding.
        queries, keys = 1, draw.size(4, 8192)
    else:
        queries = draw.size(2, min(math.isqrt(scores), 4096))
        keys = queries if draw.chance(0.8) else draw.size(2, 1500)
    heads = draw.choice([1, 4, 8, 12, 16, 32])
    most_batch = min(scores // (queries * keys), draw.most_elements // (4 * head_size * max(queries, keys)))
    batch = max(min(most_batch // heads, 64), 1)
    q, k, v = (
        draw.tensor(batch, length, heads, head_size).transpose(1, 2) for length in (queries, keys, keys)
    )
    if queries == 1:
        k, v = k.contiguous(), v.contiguous()
    form = draw.choice(["plain", "masked", "causal" if queries == keys else "plain"])
    mask = draw.tensor(batch, 1, queries, keys) if form == "masked" else None
    function = partial(F.scaled_dot_product_attention, attn_mask=mask, is_causal=form == "causal")
    _run(draw, function, q, k, v, backward=0.35 * (queries > 1))


# Norms and reductions


@probe("native_layer_norm native_layer_norm_backward", share=4)
def layer_norm(draw: Draw) -> None:
    rows, width = draw.matrix(cost=2)
    _run(draw, F.layer_norm, draw.tensor(rows, width), (width,), draw.tensor(width), draw.tensor(width))


@probe("_softmax _softmax_backward_data _log_softmax _log_softmax_backward_data _safe_softmax", share=6)
def softmax(draw: Draw) -> None:
    functions: list[Function] = [F.softmax, F.log_softmax] * 2 + [torch.ops.aten._safe_softmax]
    _run(draw, draw.choice(functions), *_along_an_axis(draw, cost=2))


@probe("native_batch_norm native_batch_norm_backward cudnn_batch_norm cudnn_batch_norm_backward", share=3)
def batch_norm(draw: Draw) -> None:
    x = draw.image_tensor(*draw.images(draw.elements(cost=2)))
    is_training = draw.chance(0.4) and x.numel() > x.shape[1]
    statistics = torch.float32 if draw.chance(0.5) else None  # As under autocast.
    mean, variance, weight, bias = (draw.tensor(x.shape[1], dtype=statistics).abs() for _ in range(4))
    function = lambda x, weight, bias: F.batch_norm(x, mean, variance, weight, bias, is_training)  # noqa: E731
    _run(draw, function, x, weight, bias, backward=is_training)


@probe("native_group_norm native_group_norm_backward", share=3)
def group_norm(draw: Draw) -> None:
    x = draw.image_tensor(*draw.images(draw.elements(cost=2)))
    channels = x.shape[1]
    _run(draw, torch.group_norm, x, math.gcd(channels, 32), draw.tensor(channels), draw.tensor(channels))


def _along_an_axis(draw: Draw, cost: float = 1) -> tuple[Tensor, int]:
    rows, width = draw.matrix(cost)
    if draw.chance(0.55):
        return draw.tensor(rows, width), -1
    outer = 1 if draw.chance(0.5) else draw.size(1, rows)
    return draw.tensor(outer, rows // outer, width), 1


@probe("sum mean", share=3)
def total(draw: Draw) -> None:
    x, dim = _along_an_axis(draw)
    function = getattr(torch, draw.choice(["sum", "mean"]))
    function(x) if draw.chance(0.2) else function(x, dim, keepdim=True)


@probe("amax amin max min argmax argmin var std var_mean linalg_vector_norm logsumexp", share=6)
def statistic(draw: Draw) -> None:
    names = "amax amin max min argmax argmin var std var_mean norm logsumexp"
    x, dim = _along_an_axis(draw, cost=4)
    if x.shape[dim] > 1:
        getattr(torch, draw.choice(names.split()))(x, dim=dim)


@probe("cumsum cumprod", share=1)
def scan(draw: Draw) -> None:
    x, dim = _along_an_axis(draw, cost=4)
    x.cumsum(dim) if draw.chance(0.7) else x.fill_(1).cumprod(dim)


@probe("sort topk", share=3)
def ordering(draw: Draw) -> None:
    x, dim = _along_an_axis(draw, cost=64)
    x.sort(dim) if draw.chance(0.5) else x.topk(draw.size(1, min(x.shape[dim], 256)), dim)


# Pointwise ops

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{
        name: getattr(F, name)
        for name in "relu gelu silu hardtanh hardswish leaky_relu mish softplus elu".split()
    },
    "tanh_gelu": partial(F.gelu, approximate="tanh"),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}
_FUNCTIONS = "exp log sqrt rsqrt sin cos erf neg abs reciprocal"


@probe(" ".join(f"{name} {name}_backward" for name in (*_ACTIVATIONS, "threshold")), share=5)
def activation(draw: Draw) -> None:
    common = ["relu", "gelu", "gelu", "tanh_gelu", "silu", "tanh", "hardtanh"]
    name = draw.choice(common if draw.chance(0.5) else list(_ACTIVATIONS))
    _run(draw, _ACTIVATIONS[name], draw.strided(*draw.matrix(cost=2)))


@probe(f"{_FUNCTIONS} pow clamp", share=3)
def function(draw: Draw) -> None:
    x = draw.strided(*draw.matrix(cost=2)).abs_().add_(0.1)
    if draw.chance(0.3):
        x.clamp(0.5, 1.5) if draw.chance(0.3) else x ** draw.choice([2, 2, 3, 0.5, 1.7])
    else:
        getattr(torch, draw.choice(_FUNCTIONS.split()))(x)


@probe("add sub mul div addcmul addcdiv lerp maximum", share=6)
def arithmetic(draw: Draw) -> None:
    rows, width = draw.matrix()
    x = draw.strided(rows, width)
    if draw.chance(0.15):
        y = draw.tensor(rows, width)
        draw.choice([torch.addcmul, torch.addcdiv])(x, y, y) if draw.chance(0.6) else x.lerp(y, 0.1)
        return
    function = getattr(torch, draw.choice(["add", "mul"] * 3 + ["sub", "div", "maximum"]))
    if draw.chance(0.2) and function is not torch.maximum:
        function(x, 1.5)
        return
    shape = draw.choice([(rows, width)] * 3 + [(width,), (rows, 1)])
    function(x, draw.tensor(*shape, dtype=torch.float32 if draw.chance(0.15) else None))


@probe("where masked_fill", share=1.5)
def selection(draw: Draw) -> None:
    rows, width = draw.matrix(cost=2)
    x, mask = draw.strided(rows, width), draw.tensor(draw.choice([1, rows]), width) > 0
    x.masked_fill(mask, 0) if draw.chance(0.5) else x.where(mask, draw.tensor(rows, width))


@probe(
    """
    _foreach_add_ _foreach_mul_ _foreach_div_ _foreach_lerp_ _foreach_addcmul_ _foreach_addcdiv_ _foreach_sqrt
    _foreach_norm _fused_adamw_ _fused_adam_
    """,
    share=4,
)
def optimiser_step(draw: Draw) -> None:
    elements, count = draw.elements(cost=2), draw.size(2, 200)
    parameters = [draw.tensor(draw.size(1, 4 * elements / count)) for _ in range(count)]
    for parameter in parameters:
        parameter.grad = draw.tensor(*parameter.shape)
    if draw.chance(0.65):
        draw.choice([torch.optim.AdamW, torch.optim.Adam])(parameters, fused=True).step()
    else:
        torch.nn.utils.clip_grad_norm_(parameters, math.inf, foreach=True)
        torch.optim.AdamW(parameters, betas=(0.999, 0.999), foreach=True).step()


# Movement


@probe("_to_copy", share=1.5)
def conversion(draw: Draw) -> None:
    halves = [torch.bfloat16, torch.bfloat16, torch.float16]
    draw.strided(*draw.matrix()).to(draw.choice(halves) if draw.dtype == torch.float32 else torch.float32)


@probe("clone copy_ fill_ zero_", share=2)
def copy(draw: Draw) -> None:
    rows, width = draw.matrix()
    x = draw.strided(rows, width)
    if draw.chance(0.25):
        x.zero_() if draw.chance(0.5) else x.fill_(1)
        return
    if draw.chance(0.4):  # As attention's heads are merged, or repeated.
        heads = draw.size(1, min(rows, 32))
        x = draw.tensor(heads, rows // heads, width)
        x = x.transpose(0, 1) if draw.chance(0.6) else x[:1].expand_as(x)
    x.clone(memory_format=torch.contiguous_format) if draw.chance(0.6) else x.new_empty(x.shape).copy_(x)


@probe("cat stack", share=2)
def joining(draw: Draw) -> None:
    count = 2 if draw.chance(0.6) else draw.size(2, 64)
    rows, width = draw.matrix(cost=count)
    pieces = [draw.strided(rows, width) if count == 2 else draw.tensor(rows, width) for _ in range(count)]
    if draw.chance(0.3):  # A cache that grows by a token.
        heads = draw.size(1, min(rows, 64))
        torch.cat([draw.tensor(heads, rows // heads, width), draw.tensor(heads, 1, width)], 1)
    else:
        draw.choice([torch.cat, torch.cat, torch.stack])(pieces, draw.choice([0, -1]))


@probe("constant_pad_nd slice_backward select_backward", share=1.5)
def padding(draw: Draw) -> None:
    if draw.chance(0.5):
        F.pad(draw.image_tensor(*draw.images(draw.elements())), [draw.choice([0, 1, 3]), 1] * 2)
    else:
        function = draw.choice([lambda x: x[:, : -(-x.shape[1] // 2)], lambda x: x[0], lambda x: x[:, 0]])
        _run(draw, function, draw.tensor(*draw.matrix()), backward=1)


@probe("embedding embedding_dense_backward index_select gather", share=2)
def lookup(draw: Draw) -> None:
    rows, width = draw.matrix()
    table, count = draw.tensor(rows, width), draw.size(1, min(draw.most_elements / width / 2, 65536))
    if draw.chance(0.5):
        _run(draw, F.embedding, draw.indices(rows, count), table)
    elif draw.chance(0.5):
        table.index_select(0, draw.indices(rows, count))
    else:
        table.gather(1, draw.indices(width, rows, draw.size(1, width)))


@probe("max_pool2d_with_indices max_pool2d_with_indices_backward avg_pool2d avg_pool2d_backward", share=2)
def pooling(draw: Draw) -> None:
    x = draw.image_tensor(*draw.images(draw.elements(cost=4)))
    size, stride = draw.choice([(2, 2), (3, 2), (3, 1)])
    if x.shape[-1] >= size:
        function = getattr(F, draw.choice(["max_pool2d", "avg_pool2d"]))
        _run(draw, function, x, size, stride, size % 2, backward=0.3)


@probe("upsample_nearest2d upsample_bilinear2d upsample_nearest2d_backward upsample_bilinear2d_backward")
def upsampling(draw: Draw) -> None:
    function = partial(F.interpolate, scale_factor=2, mode=draw.choice(["nearest", "bilinear"]))
    _run(draw, function, draw.image_tensor(*draw.images(draw.elements(cost=16))), backward=0.3)
