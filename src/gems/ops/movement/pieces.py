"""Many copies in few launches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import triton
import triton.language as tl

from ...meta.array import Array
from ...meta.shapes import cdiv, coalesce
from ...plan.launch import launch, tiles
from ...templates.copying import bits, copy
from ...templates.tile_config import RowTiles

_WIDEST_ACCESS = 16  # Bytes.


@dataclass(frozen=True, kw_only=True)
class _CopyTiles(RowTiles):
    aligns: bool  # Compiles in that all rows start and end on the widest access, where they do.


class _Block(NamedTuple):
    """Rows of contiguous elements, on both sides."""

    source: Array
    rows: int
    columns: int
    source_stride: int
    out_stride: int
    out_offset: int

    @property
    def in_elements(self) -> tuple[int, ...]:
        return self.columns, self.source_stride, self.out_stride, self.out_offset


@triton.jit(do_not_specialize=["firsts", "layouts"])
def _copy_blocks(
    out_ptr, sources, firsts, layouts, UNIT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Block k belongs to the programs from `firsts[k]` on. All but its rows are counted in `UNIT`s."""
    source_ptr, first = sources[0], firsts[0]
    rows, columns, source_stride, out_stride, out_offset = layouts[0]
    for k in tl.static_range(1, len(sources)):
        if tl.program_id(0) >= firsts[k]:
            source_ptr, first = sources[k], firsts[k]
            rows, columns, source_stride, out_stride, out_offset = layouts[k]
    tile, across = tl.program_id(0) - first, tl.cdiv(columns * UNIT, COLUMNS)
    row = (tile // across * ROWS + tl.arange(0, ROWS))[:, None]
    column = (tile % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    active = (row < rows) & (column < columns * UNIT)
    values = tl.load(source_ptr + row * source_stride * UNIT + column, active)
    tl.store(out_ptr + (out_offset + row * out_stride) * UNIT + column, values, active)


def copy_pieces(out: Array, pieces: Sequence[tuple[Array, Array]]) -> Array:
    """Each piece is a view of `out` and what goes there."""
    pieces = [(target, source) for target, source in pieces if target.numel]
    limits = tiles("copy_pieces", pieces=len(pieces))
    blocks = []
    for target, source in pieces:
        block = _as_block(out, target, source) if limits["group"] > 1 else None
        if block and (block.columns >= limits["min_columns"] or block.rows <= limits["max_narrow_rows"]):
            blocks.append(block)
        else:
            copy(target, source)
    for start in range(0, len(blocks), limits["group"]):
        _launch(out, blocks[start : start + limits["group"]], limits["group"])
    return out


def _as_block(out: Array, target: Array, source: Array) -> _Block | None:
    order = target.memory_order
    target, source = target.permute(order), source.permute(order)
    sizes, (out_strides, strides) = coalesce(target.shape, [target.strides, source.strides])
    dims = list(zip(sizes, strides, out_strides, strict=True))
    columns = dims.pop()[0] if dims and dims[-1][1:] == (1, 1) else 1
    if len(dims) > 1 or source.dtype != out.dtype:
        return None
    rows, source_stride, out_stride = dims[0] if dims else (1, 0, 0)
    return _Block(bits(source), rows, columns, source_stride, out_stride, target.offset - out.offset)


def _launch(out: Array, blocks: list[_Block], group: int) -> None:
    tallest, widest = max(block.rows for block in blocks), max(block.columns for block in blocks)
    config = _CopyTiles.look_up("copy_blocks", rows=tallest, itemsize=out.dtype.itemsize)
    rows, columns = config.shape(widest)
    unit = max(_WIDEST_ACCESS // out.dtype.itemsize, 1) if config.aligns else 1
    if any(count % unit for block in blocks for count in block.in_elements):
        unit = 1
    counts = [cdiv(block.rows, rows) * cdiv(block.columns, columns) for block in blocks]
    # A short group is filled up with blocks that get no program, so that it needs no kernel of its own.
    spare = group - len(blocks)
    *firsts, programs = accumulate(counts + [0] * spare, initial=0)
    blocks = blocks + blocks[:1] * spare
    layouts = [(block.rows, *(count // unit for count in block.in_elements)) for block in blocks]
    sources = [block.source for block in blocks]
    launch(
        _copy_blocks, programs, bits(out), sources, firsts, layouts, unit, rows, columns,
        **config.launch_options,
    )  # fmt: skip
