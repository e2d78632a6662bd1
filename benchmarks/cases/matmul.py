"""Shapes are M x K x N, for (M, K) @ (K, N); `bmm` has the batch first."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from ..case import Case, PerDevice, Shapes, at_least

SQUARE = Shapes(
    "1024x1024x1024 | 512x768x3072 1001x999x1003", "4096x4096x4096 | 4096x768x3072 4099x3001x2053"
)
SKINNY = Shapes("16x2048x2048 | 4096x64x512 2048x2048x16", "16x4096x14336 | 65536x64x512 8192x8192x16")
ONE_ROW = Shapes("1x576x49152 | 1x576x1536 1x2048x2048", "1x4096x14336 | 1x2048x128256")
LAYERS = Shapes("256x576x1536 | 256x1536x576 1x576x49152", "4096x4096x14336 | 4096x768x50257")
BATCHES = Shapes(
    "48x128x64x128 | 8x512x512x512 7x101x67x129", "96x512x64x512 | 16x2048x2048x2048 77x301x67x129"
)
HALVES = PerDevice("bfloat16 float16", "bfloat16 | float16")


def operands(layout):
    """`layout` has a letter for each operand: `t` if it is stored transposed."""

    def inputs(make, m, k, n):
        return [
            make(k, m).T if layout[0] == "t" else make(m, k),
            make(n, k).T if layout[1] == "t" else make(k, n),
        ]

    return inputs


def with_bias(make, m, k, n):
    return [make(n), make(m, k), make(k, n)]


def layer(make, m, k, n):
    return [make(m, k), make(n, k)]


def batched(make, b, m, k, n):
    return [make(b, m, k), make(b, k, n)]


# On a CPU, 16-bit dtypes have the one case below: stock's `a @ b` takes seconds in them.
Product = partial(
    Case,
    target=at_least(0.95, 0.9),
    flops=lambda *shape: 2 * math.prod(shape),
    dtypes=PerDevice("float32", "bfloat16 | float32"),
    share_of_fp32=0.8,
)

CASES = [
    Product("mm", torch.mm, operands("nn"), SQUARE),
    Product("mm_nt", torch.mm, operands("nt"), SQUARE),
    Product("mm_tn", torch.mm, operands("tn"), SQUARE),
    Product("mm_tt", torch.mm, operands("tt"), SQUARE),
    Product("mm_skinny", torch.mm, operands("nt"), SKINNY),
    Product("mm_row", torch.mm, operands("nt"), ONE_ROW),
    Product("addmm", torch.addmm, with_bias, SQUARE),
    Product("bmm", torch.bmm, batched, BATCHES),
    Product("linear_half", F.linear, layer, LAYERS, dtypes=HALVES),
]
