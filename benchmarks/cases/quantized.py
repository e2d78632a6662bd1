"""Products with low-bit weights, and a quantised language model against stock's in fp32.

Shapes are M x K x N, for M rows and a layer of K inputs and N outputs; or batch x length x new tokens.
"""

import copy
import math
from functools import partial

import torch
import torch.nn.functional as F

import gems
from gems.tools.results import mismatch

from ..case import FLOAT32, Case, Model, PerDevice, Shapes, at_least
from .headline import generation
from .models import on_cpu, within

aten = torch.ops.aten
GROUP = 32
LAYERS = Shapes("64x576x1536 | 1x576x49152 8x2048x2048 512x2048x2048", "64x4096x4096 | 4096x4096x4096")
ON_CPU = Shapes(LAYERS.cpu, "")


def random_bytes(make, *shape):
    return make.indices(256, *shape).to(torch.uint8)


def int8_matrices(make, m, k, n):
    return [random_bytes(make, m, k).view(torch.int8), random_bytes(make, n, k).view(torch.int8).T]


def int8_weights(make, m, k, n):
    return [make(m, k), random_bytes(make, n, k).view(torch.int8), make.positive(n)]


def int4_weights(make, m, k, n):
    """The sizes are rounded up to what torch takes."""
    k, n = k + -k % GROUP, n + -n % 16
    return [make(m, k), random_bytes(make, n, k // 2), GROUP, make(k // GROUP, n, 2)]


def dynamic_int4_weights(make, m, k, n):
    weights, scales = random_bytes(make, n, k // 2), make.positive(n, 1).float()
    return [make(m, k), aten._dyn_quant_pack_4bit_weight(weights, scales, None, k, k, n), k, k, n]


def fp8_matrices(make, m, k, n):
    a, b = (make(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    return [a, b.T, make.positive().float(), make.positive().float(), None, None, make.dtype]


def fp8_rows(make, m, k, n):
    a, b, _, _, *rest = fp8_matrices(make, m, k, n)
    return [a, b, make.positive(m, 1).float(), make.positive(1, n).float(), *rest]


def fast_accumulation(inputs):
    return lambda make, *shape: [*inputs(make, *shape), True]


def int4_layer(make, m, k, n):
    """The input, the layer, and its weights as they are after rounding."""
    layer = torch.nn.Linear(k, n, bias=False, device="meta")
    layer.weight = torch.nn.Parameter(make(n, k), requires_grad=False)
    gems.quantize(layer, "int4")
    return [make(m, k), layer, layer.weight.to(make.dtype)]


def mismatch_from_fp32(actual, call, arguments):
    """Stock is timed on weights that are rounded once more, to the input's dtype."""
    x, layer, _ = arguments
    weight = copy.deepcopy(layer).float().weight
    return mismatch(actual, lambda: F.linear(x.float(), weight).to(x.dtype), ())


def same_as_stock(actual, call, arguments):
    """These ops have no wider form that could excuse a difference."""
    return mismatch(actual, partial(call, *arguments), ())


Product = partial(
    Case,
    check=same_as_stock,
    shapes=LAYERS,
    target=at_least(2, None),
    flops=lambda *shape: 2 * math.prod(shape),
    dtypes=PerDevice("bfloat16 | float32", "bfloat16"),
    quick=False,
)


def generating(format, speed_up, tolerance):
    """`tolerance` has to hold the rounding of random weights, which have no structure that forgives it."""
    return Model(
        f"generate_{format}", generation, on_cpu("1x8x64"), at_least(speed_up), FLOAT32, within(tolerance),
        patched=True, quantized=format, is_repeatable=False, runtimes=("llama.cpp",),
    )  # fmt: skip


CASES = [
    Product("int_mm", torch._int_mm, int8_matrices, target=at_least(1, None), dtypes=FLOAT32),
    Product("int8_weights", aten._weight_int8pack_mm, int8_weights),
    Product("int4_weights", aten._weight_int4pack_mm_for_cpu, int4_weights, shapes=ON_CPU),
    Product("int4_dynamic", aten._dyn_quant_matmul_4bit, dynamic_int4_weights, shapes=ON_CPU),
    Product("scaled_mm", aten._scaled_mm, fp8_matrices, target=at_least(1, 0.9)),
    Product("scaled_mm_rows", aten._scaled_mm, fp8_rows, target=at_least(None, 0.9)),
    Product("scaled_mm_fast", aten._scaled_mm, fast_accumulation(fp8_matrices), target=at_least(None, 0.9)),
    Product("scaled_mm_rows_fast", aten._scaled_mm, fast_accumulation(fp8_rows), target=at_least(None, 0.9)),
    Product(
        "int4_layer",
        lambda x, layer, weight: F.linear(x, weight),
        int4_layer,
        kernel=lambda x, layer, weight: layer(x),
        check=mismatch_from_fp32,
        shapes=Shapes("1x2048x8192", "1x5120x13824 1x13824x5120"),
        target=at_least(None, 2.5),
        flops=None,
    ),
    generating("int8", 3, 0.05),
    generating("int4", 3.5, 0.5),
]
