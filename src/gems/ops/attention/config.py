"""What the kernels are compiled for: a tile table's row, fitted to one call."""

from dataclasses import dataclass

import triton.language as tl

from ...templates.tile_config import TileConfig


@dataclass(frozen=True, kw_only=True)
class AttentionTiles(TileConfig):
    """docs/attention.md explains the entries."""

    BLOCK_M: int
    BLOCK_N: int
    GROUP: int = 1
    PEEL: bool = True
    PRECISION: str = "ieee"
    FMA: bool = False
    POLYNOMIAL: bool = False
    DESCRIPTORS: bool = False
    widen: bool = False
    programs: int = 0
    min_keys: int = 1


@dataclass(frozen=True)
class AttentionConfig:
    """The kernels' constant `CFG`."""

    BLOCK_M: int  # Queries in a tile.
    BLOCK_N: int  # Keys in a tile.
    BLOCK_D: int  # The head size of queries and keys, rounded up to a power of two.
    BLOCK_DV: int  # That of values.
    BLOCK_R: int  # That of the rotary parts, in latent attention.
    HEAD_IS_PADDED: bool  # One of them was rounded up.
    GROUP: int  # How many heads run side by side, and share the cache.
    PEEL: bool  # Blocks that need no mask get a loop of their own.
    USE_TMA: bool  # Load the inner loop's tiles through tensor descriptors.

    DOT_DTYPE: tl.dtype  # Of the operands of matrix products.
    ACC_DTYPE: tl.dtype
    PRECISION: str
    PRESCALED: bool  # Scores are scaled as soon as they are made, not inside the exponential.
    FMA: bool  # Scale and shift a score in one step, which overflows for scores past 2^28.
    POLYNOMIAL: bool  # Use a short formula for the exponential.

    ALIGN_END: bool
    PAGE_SIZE: int
