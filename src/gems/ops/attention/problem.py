"""Describes an attention call, and turns the description into kernels' arguments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ...dispatch.facts import Stated, product_facts
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, TRITON_TYPES, name_of, opmath
from ...meta.shapes import next_power_of_2, strides_in_order
from ...meta.symbolic import minimum
from ...plan.builder import empty
from ...templates.copying import contiguous, fill
from .arguments import Dropout, Sequences, operand
from .config import AttentionConfig, AttentionTiles

LARGEST_HEAD = 256
LARGEST_LATENT = 512


class RotaryParts(NamedTuple):
    """Further features of the queries and of the keys, whose product is added to the scores."""

    q: Array
    k: Array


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
    max_lengths: tuple[int, int] | None = None  # Of the packed queries and keys.
    k_lengths: Array | None = None  # How many of its keys each batch entry uses.
    pages: Array | None = None  # For each batch entry, the entries of `k` and `v` that hold its keys.
    sinks: Array | None = None  # For each head, a score that joins every row's softmax and has no value.
    # Latent attention, which has only a forward pass. Its `v` is `k`, and is not loaded a second time.
    rotary: RotaryParts | None = None

    def __post_init__(self) -> None:
        q, k, v = self.q, self.k, self.v
        require(q.ndim == k.ndim == v.ndim == 4, "q, k and v must be (batch, heads, length, head size)")
        require(q.dtype == k.dtype == v.dtype and q.dtype in FLOATS, "q, k and v must have one float dtype")
        require(k.shape[:3] == v.shape[:3] and q.shape[3] == k.shape[3], "k's shape must match q's and v's")
        require(self.pages or q.shape[0] == k.shape[0], "q and k must have one batch size")
        require(k.shape[1] and q.shape[1] % k.shape[1] == 0, "q's heads must be a multiple of k's")
        largest = LARGEST_LATENT if self.rotary else LARGEST_HEAD
        require(
            all(0 < each.shape[3] <= largest for each in (q, v)), f"head sizes must be from 1 to {largest}"
        )
        require(
            minimum(self.before or 0, self.after or 0, *self.lengths) >= 0, "a window or length is negative"
        )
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
        if sinks := self.sinks:
            require(sinks.shape == (q.shape[1],), "sinks must have an entry for each head of q")
            require(sinks.dtype in FLOATS, "sinks must hold floats")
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
        """How many query heads share a key head."""
        return self.q.shape[1] // self.k.shape[1]

    @property
    def lengths(self) -> tuple[int, int]:
        """The most queries and keys that a batch entry has."""
        pages_each = self.pages.shape[1] if self.pages else 1
        return self.max_lengths or (self.q.shape[2], self.k.shape[2] * pages_each)

    @property
    def is_packed(self) -> bool:
        return self.max_lengths is not None

    @property
    def acc_dtype(self) -> torch.dtype:
        return opmath(self.q.dtype)

    @property
    def softmax_scale(self) -> float:
        return 1 / math.sqrt(self.q.shape[3]) if self.scale is None else float(self.scale)

    def zero_unused_rows(self, *results: Array | None) -> None:
        """Packed sequences may leave rows that belong to no sequence, and that no program writes."""
        for result in filter(None, results if self.is_packed else ()):
            fill(result.select(0), 0)

    def arguments(self) -> dict[str, Any]:
        """Those that every kernel takes."""
        (batch, heads, q_rows, _), (m, n) = self.q.shape, self.lengths
        keep_scale = 1 / (1 - self.dropout) if self.dropout < 1 else 0.0
        return {
            "q": operand(self.q), "k": operand(self.k), "v": operand(self.v),
            "mask": self.mask and operand(self.mask.expand((batch, heads, m, n))),
            "batches": batch, "heads": heads, "group": self.group,
            "queries": Sequences(m, q_rows, _vector(self.q_starts), None),
            "keys": Sequences(n, self.k.shape[2], _vector(self.k_starts), _vector(self.k_lengths)),
            "before": None if self.before is None else minimum(self.before, m + n),
            "after": None if self.after is None else minimum(self.after, m + n),
            "scale": self.softmax_scale, "softcap": self.softcap and float(self.softcap),
            "dropout": Dropout(self.seed, float(self.dropout), keep_scale) if self.dropout else None,
            "enable_reflect_ftz": True,  # Subnormal weights would triple the cost of exp2.
        }  # fmt: skip

    def configure(
        self, table: str, rows: int, streamed: tuple[Array, ...]
    ) -> tuple[AttentionConfig, AttentionTiles]:
        """`streamed` are the arrays that the kernel's inner loop loads."""
        head_sizes = self.q.shape[3], self.v.shape[3], self.rotary.q.shape[3] if self.rotary else 16
        block_d, block_dv, block_r = (max(16, next_power_of_2(size)) for size in head_sizes)
        itemsize = self.q.dtype.itemsize
        tiles = AttentionTiles.look_up(
            table, m=rows, n=self.lengths[1], itemsize=itemsize, row_bytes=max(block_d, block_dv) * itemsize,
            plain=int(not (self.mask or self.dropout or self.softcap)), dtype=name_of(self.q.dtype),
        )  # fmt: skip
        suits_tma = not (self.pages or self.is_packed) and all(map(_suits_descriptor, streamed))
        is_prescaled = bool(self.mask or self.softcap or not 0 < self.softmax_scale < math.inf)
        config = AttentionConfig(
            BLOCK_M=tiles.BLOCK_M,
            BLOCK_N=tiles.BLOCK_N,
            BLOCK_D=block_d,
            BLOCK_DV=block_dv,
            BLOCK_R=block_r,
            HEAD_IS_PADDED=(block_d, block_dv, block_r) != head_sizes,
            GROUP=tiles.GROUP,
            PEEL=tiles.PEEL,
            USE_TMA=tiles.DESCRIPTORS and suits_tma,
            DOT_DTYPE=TRITON_TYPES[self.acc_dtype if tiles.widen else self.q.dtype],
            ACC_DTYPE=TRITON_TYPES[self.acc_dtype],
            PRECISION=tiles.PRECISION,
            PRESCALED=is_prescaled,
            FMA=tiles.FMA and not is_prescaled,
            POLYNOMIAL=tiles.POLYNOMIAL and self.acc_dtype == torch.float32,
            ALIGN_END=self.align_end,
            PAGE_SIZE=self.k.shape[2] if self.pages else 0,
        )
        return config, tiles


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


def attention_facts(q: Array, k: Array, mask: Array | None, is_causal: bool) -> Stated:
    """For the default rules: those of the product that gives the scores."""
    require(q.ndim == k.ndim == 4)
    batch, heads, queries, head_size = q.shape
    form = "masked" if mask else "causal" if is_causal else "plain"
    return product_facts(batch * heads, queries, head_size, k.shape[2]) | {"form": form}
