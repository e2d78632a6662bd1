"""Describes an attention call, and turns the description into kernels' arguments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton.language as tl
from triton import next_power_of_2

from ...meta.array import Array, Strides
from ...meta.declining import require
from ...meta.dtypes import FLOATS, TRITON_TYPES, opmath
from ...meta.shapes import strides_in_order
from ...plan.builder import empty
from ...plan.launch import tiles
from ...templates.copying import contiguous, fill

LARGEST_HEAD = 256


@dataclass(frozen=True)
class Form:
    """All that a kernel is compiled for. The first group of fields comes from a tile table."""

    BLOCK_M: int  # Queries.
    BLOCK_N: int  # Keys.
    GROUP: int  # So many heads run side by side, and share the cache.
    PEEL: bool  # Blocks that need no mask get a loop of their own.
    PRECISION: str
    FMA: bool  # Scale and shift a score in one step, which overflows for scores past 2^28.
    POLYNOMIAL: bool  # Use a short formula for the exponential.
    DESCRIPTORS: bool  # Stream tiles through tensor descriptors.
    OPERAND: tl.dtype  # Of matrix products.

    TOTAL: tl.dtype
    BLOCK_D: int  # The head size of queries and keys, rounded up.
    BLOCK_E: int  # That of values.
    PADDED: bool  # One of them was.
    SCALED: bool  # Scores are scaled at once, not inside the exponential.
    ALIGN_END: bool
    PAGE: int


@dataclass(frozen=True)
class Attention:
    """`q`, `k` and `v` are (batch, heads, length, head size); several query heads may share a key head.

    Query i sees the keys from i - `before` to i + `after`. With `align_end`, i is counted so that the last
    query stands at the last key.
    """

    q: Array
    k: Array
    v: Array
    scale: float | None = None
    mask: Array | None = None  # Added to the scores, or true where a key is seen.
    before: int | None = None
    after: int | None = None
    align_end: bool = False
    softcap: float | None = None
    dropout: float = 0.0
    seed: Array | None = None
    # Packed sequences: each batch entry is the whole array (see `packed`), of which these give its rows.
    q_starts: Array | None = None
    k_starts: Array | None = None
    longest: tuple[int, int] | None = None
    k_lengths: Array | None = None
    pages: Array | None = None  # For each batch entry, the entries of `k` and `v` that hold its keys.

    def __post_init__(self) -> None:
        q, k, v = self.q, self.k, self.v
        require(q.ndim == k.ndim == v.ndim == 4, "q, k and v must be (batch, heads, length, head size)")
        require(q.dtype == k.dtype == v.dtype and q.dtype in FLOATS, "q, k and v must have one float dtype")
        require(k.shape[:3] == v.shape[:3] and q.shape[3] == k.shape[3], "k's shape must match q's and v's")
        require(self.pages or q.shape[0] == k.shape[0], "q and k must have one batch size")
        require(k.shape[1] and q.shape[1] % k.shape[1] == 0, "q's heads must be a multiple of k's")
        require(all(0 < each.shape[3] <= LARGEST_HEAD for each in (q, v)), "head sizes must be from 1 to 256")
        require(min(self.before or 0, self.after or 0, *self.lengths) >= 0, "a window or length is negative")
        require(self.softcap is None or 0 < self.softcap < math.inf, "softcap must be positive")
        require(0 <= self.dropout <= 1, "dropout must be from 0 to 1")
        require(not self.dropout or (self.seed and self.seed.numel == 1), "dropout needs a seed")
        if mask := self.mask:
            sizes = zip(mask.shape[::-1], (*q.shape[:3], k.shape[2])[::-1], strict=False)
            require(mask.dtype in FLOATS or mask.dtype == torch.bool, "the mask must be bool or float")
            require(
                mask.ndim <= 4 and all(size in (1, wanted) for size, wanted in sizes),
                "the mask must broadcast to (batch, heads, queries, keys)",
            )
        for vector, extra in ((self.q_starts, 1), (self.k_starts, 1), (self.k_lengths, 0)):
            require(
                not vector or vector.shape == (q.shape[0] + extra,), "starts or lengths do not fit the batch"
            )
        for each in filter(None, (self.q_starts, self.k_starts, self.k_lengths, self.pages)):
            require(
                each.dtype in (torch.int32, torch.int64), "starts, lengths and tables must be int32 or int64"
            )

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (*self.q.shape[:3], self.v.shape[3])

    @property
    def group(self) -> int:
        return self.q.shape[1] // self.k.shape[1]

    @property
    def lengths(self) -> tuple[int, int]:
        """The most queries and keys that a batch entry has."""
        return self.longest or (self.q.shape[2], self.k.shape[2] * (self.pages.shape[1] if self.pages else 1))

    @property
    def total(self) -> torch.dtype:
        return opmath(self.q.dtype)

    @property
    def factor(self) -> float:
        return 1 / math.sqrt(self.q.shape[3]) if self.scale is None else float(self.scale)

    def clear_unowned(self, *results: Array | None) -> None:
        """Packed sequences may leave rows to no sequence. Those get zeros."""
        for result in filter(None, results if self.longest else ()):
            fill(result.select(0), 0)

    def arguments(self) -> dict[str, Any]:
        """Those that every kernel takes."""
        (batch, heads, q_rows, _), (m, n) = self.q.shape, self.lengths
        gain = 1 / (1 - self.dropout) if self.dropout < 1 else 0.0
        return {
            "q": operand(self.q), "k": operand(self.k), "v": operand(self.v),
            "mask": self.mask and operand(self.mask.expand((batch, heads, m, n))),
            "batches": batch, "heads": heads, "group": self.group,
            "queries": (m, q_rows, _vector(self.q_starts), None),
            "keys": (n, self.k.shape[2], _vector(self.k_starts), _vector(self.k_lengths)),
            "before": None if self.before is None else min(self.before, m + n),
            "after": None if self.after is None else min(self.after, m + n),
            "scale": self.factor, "softcap": self.softcap and float(self.softcap),
            "dropout": (self.seed, float(self.dropout), gain) if self.dropout else None,
        }  # fmt: skip

    def configure(self, table: str, rows: int, streamed: tuple[Array, ...]) -> tuple[Form, dict[str, Any]]:
        """The form, and the rest of the table's row. `streamed` are the arrays that the inner loop loads."""
        sizes = self.q.shape[3], self.v.shape[3]
        widths = [max(16, next_power_of_2(size)) for size in sizes]
        itemsize = self.q.dtype.itemsize
        row = tiles(
            table, m=rows, n=self.lengths[1], itemsize=itemsize, row_bytes=max(widths) * itemsize,
            plain=int(not (self.mask or self.dropout or self.softcap)),
        )  # fmt: skip
        may_describe = not (self.pages or self.longest) and all(map(_suits_descriptor, streamed))
        is_scaled = bool(self.mask or self.softcap or not 0 < self.factor < math.inf)
        form = Form(
            BLOCK_M=row.pop("BLOCK_M"),
            BLOCK_N=row.pop("BLOCK_N"),
            GROUP=row.pop("GROUP", 1),
            PEEL=row.pop("PEEL", True),
            PRECISION=row.pop("PRECISION", "ieee"),
            FMA=row.pop("FMA", False) and not is_scaled,
            POLYNOMIAL=row.pop("POLYNOMIAL", False) and self.total == torch.float32,
            DESCRIPTORS=row.pop("DESCRIPTORS", False) and may_describe,
            OPERAND=TRITON_TYPES[self.total if row.pop("widen", False) else self.q.dtype],
            TOTAL=TRITON_TYPES[self.total],
            BLOCK_D=widths[0],
            BLOCK_E=widths[1],
            PADDED=tuple(widths) != sizes,
            SCALED=is_scaled,
            ALIGN_END=self.align_end,
            PAGE=self.k.shape[2] if self.pages else 0,
        )
        return form, row | {"enable_reflect_ftz": True}  # Subnormal weights would triple the cost of exp2.


def operand(array: Array) -> tuple[Any, ...]:
    """How a kernel takes an array: its address, its strides and its last size.

    The tuple is flat because Triton 3.6 loses the types of a nested one that is passed on.
    """
    return Strides((array, *array.strides, array.shape[-1]))  # type: ignore[arg-type]


def packed(array: Array, starts: Array) -> Array:
    """(rows, heads, head size) as (batch, heads, rows, head size), with all rows in every batch entry."""
    require(array.ndim == 3, "packed tensors must be (rows, heads, head size)")
    require(starts.numel > 1, "starts must hold the first row of each sequence, and the end of the last")
    return array.transpose(0, 1).expand((starts.numel - 1, array.shape[1], array.shape[0], array.shape[2]))


def empty_by_position(shape: Sequence[int], dtype: torch.dtype) -> Array:
    """(batch, heads, length, ...), with the heads of one position side by side in memory."""
    return empty(shape, dtype, strides_in_order(shape, [0, 2, 1, 3][: len(shape)]))


def _vector(array: Array | None) -> Array | None:
    return array and contiguous(array)


def _suits_descriptor(array: Array) -> bool:
    steps = (array.offset, *array.strides[:3], array.shape[3])
    is_aligned = array.buffer and array.buffer.is_aligned and not any(step % 16 for step in steps)
    return bool(is_aligned and array.numel and array.strides[3] == 1 and array.strides[2] > 0)
