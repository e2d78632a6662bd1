"""Pads or crops two neighbouring dimensions in one pass, a vector at a time, for rows too short for tiles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import triton
import triton.language as tl

from ...language.blocks import is_within, unravel
from ...meta.array import Array
from ...meta.shapes import cdiv
from ...plan.launch import launch
from ...plan.number import Number, Scalar
from ...templates.copying import bits, full
from ...templates.tile_config import TileConfig

Mode = Literal["constant", "reflection", "replication"]


@dataclass(frozen=True, kw_only=True)
class _RowPaddingTiles(TileConfig):
    COLUMNS: int | None = None  # Without it, this kernel is not used.
    elements: int = 1  # About how many a program takes.


@triton.jit
def repeated_index(index, size, MODE: tl.constexpr):
    """The index within an axis whose element appears at one that may lie outside it."""
    if MODE == "reflection":
        index = size - 1 - tl.abs(size - 1 - tl.abs(index))
    elif MODE == "replication":
        index = tl.minimum(tl.maximum(index, 0), size - 1)
    return index


@triton.jit
def _pad_rows(
    out_ptr, x_ptr, value_ptr, planes, out_height, out_length, height, width, pixel_stride, top, left,
    batch, band, MODE: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A program has a `band` of rows in a `batch` of planes. A row is `width` pixels of several elements."""
    group, part = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(out_height, band)))
    lanes, length = tl.arange(0, COLUMNS), width * pixel_stride
    value = tl.load(value_ptr) if MODE == "constant" else 0
    for plane in range(group * batch, tl.minimum((group + 1) * batch, planes)):
        for row in range(part * band, tl.minimum((part + 1) * band, out_height)):
            y = repeated_index(row - top, height, MODE)
            source, target = (
                x_ptr + (plane * height + y) * length,
                out_ptr + (plane * out_height + row) * out_length,
            )
            for start in range(0, out_length, COLUMNS):
                first, exists = start - left * pixel_stride, is_within(start + lanes, out_length)
                if MODE == "constant" or (first >= 0 and first + COLUMNS <= length):
                    mask = is_within(first + lanes, length) & is_within(y, height)
                    tl.store(target + start + lanes, tl.load(source + first + lanes, mask, value), exists)
                else:
                    pixels, within = unravel(start + lanes, (1, pixel_stride))
                    at = repeated_index(pixels - left, width, MODE) * pixel_stride + within
                    tl.store(target + start + lanes, tl.load(source + at, exists), exists)


def try_padding_rows(
    out: Array, x: Array, befores: Mapping[int, int], mode: Mode, value: Number | Scalar = 0
) -> bool:
    """`out` is dense. `befores` has, for each dimension that changes, the width of the padding before it."""
    order = out.memory_order
    changed = {order.index(dim) + 1: before for dim, before in befores.items()}
    out, x = (each.permute(order).unsqueeze(0) for each in (out, x))
    across = max(changed, default=0)
    if not (changed and min(changed) >= across - 1 and x.numel and out.numel and x.is_contiguous):
        return False
    planes, pixel_stride = math.prod(out.shape[: across - 1]), math.prod(out.shape[across + 1 :])
    height, length = out.shape[across - 1], out.shape[across] * pixel_stride
    config = _RowPaddingTiles.look_up("row_padding", length=length, itemsize=x.dtype.itemsize)
    if not config.COLUMNS:
        return False
    band, batch = cdiv(config.elements, length), cdiv(config.elements, height * length)
    launch(
        _pad_rows, cdiv(planes, batch) * cdiv(height, band), bits(out), bits(x),
        bits(full((), value, x.dtype)) if mode == "constant" else None, planes, height, length,
        *x.shape[across - 1 : across + 1], pixel_stride, changed.get(across - 1, 0), changed[across], batch,
        band, mode, config.COLUMNS, **config.launch_options,
    )  # fmt: skip
    return True
