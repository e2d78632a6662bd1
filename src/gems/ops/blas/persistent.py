"""A persistent product, for GPUs with TMA: each program stays on its multiprocessor and takes many tiles.

So descriptors are made once, and Triton joins the two loops: the next tile's loads are under way while
the last one is stored. A tile is stored in slices of columns, which leaves the shared memory to the loads.
"""

from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl

from ...meta.shapes import cdiv
from ...meta.symbolic import minimum
from ...plan.launch import launch, workers
from ...templates.tile_config import TileConfig
from .kernels import describe, finish, load_described, locate_tile

_SLICE = tl.constexpr(64)  # Columns.


@dataclass(frozen=True, kw_only=True)
class PersistentTiles(TileConfig):
    BLOCK_M: int
    BLOCK_N: int
    BLOCK_K: int
    programs_per_worker: int = 1

    def launch(self, operands: tuple[Any, ...], m: int, n: int, k: int, **options: Any) -> None:
        """`operands` are the kernel's up to `epilogue`, and `options` its last constants."""
        tile_count = cdiv(m, self.BLOCK_M) * cdiv(n, self.BLOCK_N)
        launch(
            persistent_product, minimum(tile_count, self.programs_per_worker * workers()), *operands, m, n, k,
            self.BLOCK_M, self.BLOCK_N, self.BLOCK_K, **options, **self.launch_options,
        )  # fmt: skip


@triton.jit
def _slices(total):
    """Runs of columns, from left to right."""
    if total.shape[1] <= _SLICE:
        slices = (total,)
    else:
        left, right = total.reshape(total.shape[0], 2, total.shape[1] // 2).permute(0, 2, 1).split()
        slices = _slices(left) + _slices(right)
    return slices


@triton.jit
def persistent_product(
    out_ptr, out_strides, a_ptr, a_strides, b_ptr, b_strides, addend_ptr, addend_strides, alpha, beta,
    epilogue, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    GROUP: tl.constexpr, A_TYPE: tl.constexpr = None, B_TYPE: tl.constexpr = None,
    NARROW_DEPTH: tl.constexpr = None,
):  # fmt: skip
    """One matrix, of a half type or fp8. `A_TYPE` and `B_TYPE` are the types of fp8 that comes as bytes.

    The tensor cores sum fp8 products with fewer bits than fp32 has. They sum `NARROW_DEPTH` at most.
    """
    if A_TYPE is not None:
        a_ptr, b_ptr = a_ptr.to(tl.pointer_type(A_TYPE)), b_ptr.to(tl.pointer_type(B_TYPE))
    a_tiles = describe(a_ptr, m, k, a_strides, BLOCK_M, BLOCK_K)
    b_tiles = describe(b_ptr, k, n, b_strides, BLOCK_K, BLOCK_N)
    down, across, steps = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N), tl.cdiv(k, BLOCK_K)
    tl.assume(steps > 0)
    # The store has a counter of its own. Were it to use the loop's, the loops could not be overlapped.
    stored = tl.program_id(0) - tl.num_programs(0)
    for loaded in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        _, row_tile, column_tile = locate_tile(loaded, down, across, GROUP)
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(steps):
            a = load_described(a_tiles, row_tile * BLOCK_M, step * BLOCK_K, a_strides)
            b = load_described(b_tiles, step * BLOCK_K, column_tile * BLOCK_N, b_strides)
            total = tl.dot(a, b, total, max_num_imprecise_acc=NARROW_DEPTH)

        stored += tl.num_programs(0)
        matrix, row_tile, column_tile = locate_tile(stored, down, across, GROUP)
        rows, slices = (row_tile * BLOCK_M + tl.arange(0, BLOCK_M))[:, None], _slices(total)
        for each in tl.static_range(len(slices)):
            columns = (column_tile * BLOCK_N + each * _SLICE + tl.arange(0, slices[each].shape[1]))[None, :]
            finish(
                slices[each], out_ptr, out_strides, addend_ptr, addend_strides, alpha, beta, epilogue,
                (matrix, rows, columns), (m, n), (rows < m) & (columns < n), True,
            )  # fmt: skip
