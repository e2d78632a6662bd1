"""One kernel for every map over arrays of any strides.

Dimensions are ordered as the output lies in memory and merged where all operands allow. A program
takes a tile of the last two, and finds its place in the others from its id.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..language.blocks import TilePlace, apply_formula, offset_of, read_tile, store, unravel
from ..meta.array import Array, Strides
from ..meta.shapes import Shape, cdiv, coalesce
from ..meta.symbolic import minimum
from ..plan.builder import active, fusible
from ..plan.launch import launch
from .operands import Operands
from .tile_config import RowTiles

# One AVX2 vector. A tile with a shorter side is not worth transposing in registers.
_SHORTEST_TRANSPOSED_SIDE = 8
# A dimension of this size fills a few vectors, so it can take the place of a row that is too short.
_LONG_SIDE = 32
# A GPU's kernel has wide accesses only if its length is known to be a multiple of this.
_ALIGNED_LENGTH = 16


@dataclass(frozen=True, kw_only=True)
class _ElementwiseTiles(RowTiles):
    shortest_row: int = 0
    tail_apart_from: int = 0  # From this length on, the elements past a multiple of 16 get their own launch.


@triton.jit
def _elementwise(
    outputs, output_strides, operands, strides, types, sizes, tile_counts,
    FORMULA: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    INDEX: tl.constexpr, SPREADS: tl.constexpr = False,
):  # fmt: skip
    RANK: tl.constexpr = len(sizes)
    if RANK == 1:
        column = tl.program_id(0).to(INDEX) * COLUMNS + tl.arange(0, COLUMNS)
        coordinates, active = (column,), column < sizes[0]
    else:
        tile = unravel(tl.program_id(0).to(INDEX), tile_counts)
        row = (tile[RANK - 2] * ROWS + tl.arange(0, ROWS))[:, None]
        column = (tile[RANK - 1] * COLUMNS + tl.arange(0, COLUMNS))[None, :]
        coordinates = tile[: RANK - 2] + (row, column)
        active = (row < sizes[RANK - 2]) & (column < sizes[RANK - 1])

    results = apply_formula(
        FORMULA,
        read_tile,
        operands,
        strides,
        types,
        TilePlace(coordinates, sizes[RANK - 2], sizes[RANK - 1], SPREADS),
        active,
    )
    for k in tl.static_range(len(outputs)):
        store(outputs[k] + offset_of(coordinates, output_strides[k]), results[k], active)


@fusible
def elementwise(formula: JITFunction, out: Array | Sequence[Array], *operands: Any) -> None:
    """Stores `formula(*operands)` at each element of `out`, which may be several arrays of one shape.

    Arrays are broadcast and loaded, half types as fp32. Other operands arrive as `launch` passes
    them. If the formula's last parameter is `active`, it gets the mask of the elements that exist.
    """
    outputs = [out] if isinstance(out, Array) else list(out)
    _map(formula, outputs[0].shape, outputs, operands)


def for_each(formula: JITFunction, shape: Sequence[int], *operands: Any) -> None:
    """As `elementwise`, for a formula that returns nothing: it asserts, or stores by itself."""
    _map(formula, tuple(shape), [], operands)


def _map(formula: JITFunction, shape: Shape, outputs: list[Array], given: Sequence[Any]) -> None:
    operands = Operands(given, shape)
    arrays = [*outputs, *operands.walked.values()]
    if 0 in shape:
        return
    if len(outputs) == 1:
        allow_coinciding(outputs[0], arrays[1:])
    layout, sizes, strides = _arrange(shape, arrays)
    facts = {"itemsize": arrays[0].dtype.itemsize, "elements": math.prod(sizes)}
    config = _ElementwiseTiles.look_up("elementwise", layout=layout, **facts)
    is_long = layout == "flat" and config.tail_apart_from and sizes[0] >= config.tail_apart_from
    if is_long and sizes[0] > _ALIGNED_LENGTH and (tail := sizes[0] % _ALIGNED_LENGTH):
        flat = [array.as_strided(sizes, own) for array, own in zip(arrays, strides, strict=True)]
        for start, length in ((0, sizes[0] - tail), (sizes[0] - tail, tail)):
            parts = [array.narrow(0, start, length) for array in flat]
            _map(formula, (length,), parts[: len(outputs)], operands.with_arrays(parts[len(outputs) :]))
        return
    long_dims = [dim for dim, size in enumerate(sizes) if size >= _LONG_SIDE]
    if sizes[-1] < config.shortest_row and long_dims:
        # Rows that fill no vector cost more than strided accesses along a longer dimension.
        order = [*(dim for dim in range(len(sizes)) if dim != long_dims[-1]), long_dims[-1]]
        sizes, *strides = (tuple(own[dim] for dim in order) for own in (sizes, *strides))
        config = _ElementwiseTiles.look_up("elementwise", layout="strided", **facts)
    rows, columns = config.shape(sizes[-1])
    counts = [*sizes[:-2], *(cdiv(size, rows) for size in sizes[-2:-1]), cdiv(sizes[-1], columns)]
    launch(
        _elementwise, math.prod(counts), outputs, [Strides(own) for own in strides[: len(outputs)]],
        *operands.arguments(strides[len(outputs) :]), sizes, counts,
        formula, rows, columns, **config.launch_options,
    )  # fmt: skip


def _arrange(shape: Shape, arrays: list[Array]) -> tuple[str, Shape, list[Shape]]:
    """The kind of layout, for the tile table, and the merged sizes and strides, with the tile's two last."""
    order = arrays[0].memory_order
    sizes, strides = coalesce(
        [shape[dim] for dim in order], [array.permute(order).strides for array in arrays]
    )
    if len(sizes) <= 1:
        return "flat", sizes or (1,), [own or (1,) for own in strides]

    last = len(sizes) - 1
    loaded = [own for own, array in zip(strides, arrays, strict=True) if array.buffer]
    across = [own.index(1) for own in loaded if own[last] not in (0, 1) and 1 in own]
    is_transposed = bool(across) and minimum(sizes[across[0]], sizes[last]) >= _SHORTEST_TRANSPOSED_SIDE
    # The tile's rows go along a dimension that is long enough to fill them.
    rows = across[0] if is_transposed else max(reversed(range(last)), key=lambda dim: minimum(sizes[dim], 16))
    order = [*(dim for dim in range(last) if dim != rows), rows, last]
    sizes, *strides = (tuple(own[dim] for dim in order) for own in (sizes, *strides))
    return "transposed" if is_transposed else "rows", sizes, strides


def allow_coinciding(out: Array, inputs: list[Array]) -> None:
    """An input may be the very tensor that is written: each element is read before it is stored."""
    builder = active.get()
    for array in inputs:
        if out.buffer and array.buffer and (array.strides, array.offset) == (out.strides, out.offset):
            builder.may_coincide.add((out.buffer, array.buffer))
