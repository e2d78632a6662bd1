"""Products with low-bit weights, and a quantised language model against stock's in fp32.

Shapes are M x K x N, for M rows and a layer of K inputs and N outputs; or batch x length x new tokens.
"""

import math
from functools import partial

import torch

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
    Product("scaled_mm", aten._scaled_mm, fp8_matrices, target=at_least(1, None)),
    generating("int8", 3, 0.05),
    generating("int4", 3.5, 0.5),
]
