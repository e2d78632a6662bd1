"""`multinomial` for a CPU, where a random number for each category costs far more than reading its weight.

One pass sums a row in blocks. A draw then finds its block by bisection, and walks through that block alone.
"""

import torch
import triton
import triton.language as tl

from ....dispatch.registry import op
from ....language.blocks import widen
from ....meta.array import Array
from ....meta.dtypes import FLOATS
from ....meta.shapes import cdiv
from ....ops.random import choices
from ....plan.builder import empty
from ....plan.launch import launch, tiles
from ....templates.philox import Generator, sample, uniform_noise


@triton.jit
def _block_of(target, sums_ptr, blocks):
    """The first block whose end reaches `target`, never one without weight."""
    low, high = tl.zeros_like(blocks), blocks - 1
    while low < high:
        middle = (low + high) // 2
        end = tl.load(sums_ptr + middle + 1)
        is_reached = (end >= target) & (end > 0)
        low, high = tl.where(is_reached, low, middle + 1), tl.where(is_reached, middle, high)
    return low


@triton.jit
def _walk(weights_ptr, category, end, left):
    """The category that uses up `left`; the last one with weight, if rounding leaves some over."""
    chosen = category
    while (left >= 0) & (category < end):
        weight = widen(tl.load(weights_ptr + category)).to(tl.float64)
        chosen = tl.where(weight > 0, category, chosen)
        left -= weight
        category += 1
    return chosen


@triton.jit
def _draw(
    weights_ptr, noise_ptr, sums_ptr, out_ptr, size, blocks, count, BLOCK: tl.constexpr, INDEX: tl.constexpr
):
    row = tl.program_id(0).to(INDEX)
    weights_ptr += row * size
    sums_ptr += row * (blocks + 1)
    total = tl.zeros((), tl.float64)
    tl.store(sums_ptr, total)
    for block in range(blocks):
        category = block * BLOCK + tl.arange(0, BLOCK)
        weights = widen(tl.load(weights_ptr + category, category < size, 0))
        total += tl.sum(tl.where(weights < 0, float("nan"), weights).to(tl.float64))
        tl.store(sums_ptr + block + 1, total)
    tl.device_assert((total > 0) & (total < float("inf")), "invalid probabilities")

    for k in range(row * count, (row + 1) * count):
        target = tl.load(noise_ptr + k) * total
        found = _block_of(target, sums_ptr, blocks)
        start, left = found * BLOCK, target - tl.load(sums_ptr + found)
        tl.store(out_ptr + k, _walk(weights_ptr, start, tl.minimum(start + BLOCK, size), left))


@op("multinomial", dtypes=FLOATS, vendor="arm")
def multinomial(weights: Array, count: int, replacement: bool, *, generator: Generator) -> Array:
    if count > 1 and not replacement:
        return choices.multinomial(weights, count, replacement, generator=generator)
    matrix = choices.rows_of_weights(weights, count, replacement)
    (rows, size), out = matrix.shape, empty([*weights.shape[:-1], count], torch.int64)
    config = tiles("multinomial", categories_per_draw=size // count)
    blocks = cdiv(size, config["BLOCK"])
    noise = sample(choices.as_drawn, uniform_noise(torch.float64), generator, empty(out.shape, torch.float64))
    launch(
        _draw,
        rows,
        matrix,
        noise,
        empty([rows, blocks + 1], torch.float64),
        out,
        size,
        blocks,
        count,
        **config,
    )
    return out
