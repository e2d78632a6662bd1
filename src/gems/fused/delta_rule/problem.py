"""Describes a call of the gated delta rule, and turns the description into kernels' arguments."""

from dataclasses import dataclass
from typing import Any

import torch
import triton.language as tl

from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import TRITON_TYPES, opmath
from ...meta.shapes import cdiv, next_power_of_2
from ...ops.attention.arguments import operand
from ...templates.tile_config import TileConfig
from ..declare import require_floats, require_shape

LARGEST_KEY = 256


@dataclass(frozen=True, kw_only=True)
class DeltaTiles(TileConfig):
    """docs/delta-rule.md explains the entries."""

    BLOCK_V: int
    CHUNK: int = 1
    PRECISION: str = "ieee"
    widen: bool = False


@dataclass(frozen=True)
class DeltaConfig:
    """The kernels' constant `CFG`. It also suits attention's loads, stores and products."""

    CHUNK: int  # Tokens that are taken together.
    BLOCK_K: int  # The key size, rounded up to a power of two.
    BLOCK_V: int  # Columns of the state in a tile.
    HEAD_IS_PADDED: bool  # Some tile has columns that do not exist.
    NORMALIZE: bool
    DOT_DTYPE: tl.dtype  # Of the operands of matrix products.
    ACC_DTYPE: tl.dtype
    PRECISION: str


@dataclass(frozen=True)
class DeltaRule:
    """The arguments of `gated_delta_rule`, with tokens before heads."""

    q: Array
    k: Array
    v: Array
    g: Array
    beta: Array
    initial_state: Array | None
    scale: float | None
    normalize: bool

    def __post_init__(self) -> None:
        q, k, v = self.q, self.k, self.v
        require_floats(q=q, g=self.g, beta=self.beta, initial_state=self.initial_state)
        require(q.ndim == v.ndim == 4, "q, k and v must be (batch, length, heads, head size)")
        require(q.dtype == k.dtype == v.dtype, "q, k and v must have one dtype")
        require_shape(q.shape, k=k)
        require(q.shape[:2] == v.shape[:2], "q and v must have one batch size and one length")
        require(q.shape[2] and v.shape[2] % q.shape[2] == 0, "v's heads must be a multiple of q's")
        require(0 < q.shape[3] <= LARGEST_KEY, f"the head size of q and k must be from 1 to {LARGEST_KEY}")
        require_shape(v.shape[:3], g=self.g, beta=self.beta)
        require_shape(self.state_shape, initial_state=self.initial_state)

    @property
    def state_shape(self) -> tuple[int, int, int, int]:
        batch, _, heads, value_size = self.v.shape
        return batch, heads, self.k.shape[3], value_size

    @property
    def length(self) -> int:
        return self.v.shape[1]

    @property
    def group(self) -> int:
        """How many value heads share a query and a key."""
        return self.v.shape[2] // self.k.shape[2]

    @property
    def acc_dtype(self) -> torch.dtype:
        return opmath(self.q.dtype)

    def dot_dtype(self, tiles: DeltaTiles) -> torch.dtype:
        return self.acc_dtype if tiles.widen else self.q.dtype

    def tiles(self, table: str) -> DeltaTiles:
        return DeltaTiles.look_up(table, itemsize=self.q.dtype.itemsize, key_size=self.k.shape[3])

    def programs_by_chunk(self, tiles: DeltaTiles) -> int:
        """One for each chunk of each head."""
        batch, heads, _, _ = self.state_shape
        return batch * heads * cdiv(self.length, tiles.CHUNK)

    def programs_by_columns(self, tiles: DeltaTiles) -> int:
        """One for each tile of each head's state."""
        batch, heads, _, value_size = self.state_shape
        return batch * heads * cdiv(value_size, tiles.BLOCK_V)

    def arguments(self, tiles: DeltaTiles) -> dict[str, Any]:
        """Those that every kernel takes."""
        _, heads, key_size, value_size = self.state_shape
        block_k = max(16, next_power_of_2(key_size))
        config = DeltaConfig(
            CHUNK=tiles.CHUNK,
            BLOCK_K=block_k,
            BLOCK_V=tiles.BLOCK_V,
            HEAD_IS_PADDED=bool(block_k != key_size or value_size % tiles.BLOCK_V),
            NORMALIZE=self.normalize,
            DOT_DTYPE=TRITON_TYPES[self.dot_dtype(tiles)],
            ACC_DTYPE=TRITON_TYPES[self.acc_dtype],
            PRECISION=tiles.PRECISION,
        )
        sizes = {"length": self.length, "heads": heads, "group": self.group}
        return {"q": by_head(self.q), "k": by_head(self.k), **sizes, "CFG": config, **tiles.launch_options}

    def gates(self) -> dict[str, Any]:
        """The further arguments of the kernels that do not work from summaries."""
        scale = self.k.shape[3] ** -0.5 if self.scale is None else float(self.scale)
        return {"g": by_head(self.g), "beta": by_head(self.beta), "scale": scale}


def by_head(array: Array | None) -> Any:
    """An `Operand` of (batch, heads, length, ...), from an array with tokens before heads."""
    return operand(array and array.transpose(1, 2))
