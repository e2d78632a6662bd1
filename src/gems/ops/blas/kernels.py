"""`out = alpha * a @ b + beta * addend`, for a batch of matrices with any strides.

A program owns a tile of `out`, and walks along the inner dimension. Consecutive programs go down a
few rows of tiles before they move right, so that they share operands in the cache.
"""

import triton
import triton.language as tl

from ...language.blocks import TilePlace, convert, offset_of, read_tile, repeated, store, unravel
from ...language.combiners import plus
from ...templates.epilogue import store_epilogue
from ...templates.reduction import combined


@triton.jit
def finish(
    total, out_ptr, out_strides, addend_ptr, addend_strides, alpha, beta, epilogue, at, limits, mask,
    BROADCASTS_LOADS: tl.constexpr,
):  # fmt: skip
    """`at` is the matrix, the rows and the columns, and `limits` are m and n."""
    if alpha is not None:
        total *= alpha
    if addend_ptr is not None:
        addend = read_tile(
            addend_ptr, addend_strides, addend_ptr.dtype.element_ty,
            TilePlace(at, limits[0], limits[1], BROADCASTS_LOADS), mask,
        )  # fmt: skip
        total += addend if beta is None else addend * beta
    if out_ptr is None:
        store_epilogue(epilogue, total, at, mask, limits, BROADCASTS_LOADS)
    else:
        store(out_ptr + offset_of(at, out_strides), total, mask)


@triton.jit
def locate_tile(number, down, across, GROUP: tl.constexpr):
    """Its matrix, and its place among that one's tiles."""
    matrix, tile = unravel(number, (1, down * across))
    group, place = unravel(tile, (1, GROUP * across))
    column_tile, row_in_group = unravel(place, (1, tl.minimum(down - group * GROUP, GROUP)))
    return matrix, group * GROUP + row_in_group, column_tile


@triton.jit
def describe(ptr, rows, columns, strides, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """A descriptor's last dimension must be the contiguous one."""
    if not isinstance(strides[2], tl.tensor):
        tiles = tl.make_tensor_descriptor(ptr, [rows, columns], [strides[1], 1], [ROWS, COLUMNS])
    else:
        tiles = tl.make_tensor_descriptor(ptr, [columns, rows], [strides[2], 1], [COLUMNS, ROWS])
    return tiles


@triton.jit
def load_described(tiles, row, column, strides):
    return tiles.load([row, column]) if not isinstance(strides[2], tl.tensor) else tiles.load([column, row]).T


@triton.jit
def tiled_product(
    out_ptr, out_strides, a_ptr, a_strides, b_ptr, b_strides, addend_ptr, addend_strides, alpha, beta,
    epilogue, m, n, k, tile_m, tile_n, part_k, parts,
    TOTAL: tl.constexpr, PRECISION: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr, GROUP: tl.constexpr, INDEX: tl.constexpr, USE_TMA: tl.constexpr = False,
    SPREADS: tl.constexpr = False,
):  # fmt: skip
    """The inner dimension may be cut into `parts`, each of which has its own matrix in `out`."""
    down, across = tl.cdiv(m, tile_m), tl.cdiv(n, tile_n)
    matrix, row_tile, column_tile = locate_tile(tl.program_id(0).to(INDEX), down, across, GROUP)
    first_row, first_column = row_tile * tile_m, column_tile * tile_n
    rows = (first_row + tl.arange(0, BLOCK_M))[:, None]
    columns = (first_column + tl.arange(0, BLOCK_N))[None, :]
    in_rows, in_columns = (
        rows < tl.minimum(m, first_row + tile_m),
        columns < tl.minimum(n, first_column + tile_n),
    )

    batch, first = matrix // parts, matrix % parts * part_k
    a_ptr += batch * a_strides[0] + first * a_strides[2]
    b_ptr += batch * b_strides[0] + first * b_strides[1]
    depth, inner = tl.minimum(k - first, part_k), tl.arange(0, BLOCK_K).to(INDEX)
    if USE_TMA:
        a_tiles = describe(a_ptr, m, depth, a_strides, BLOCK_M, BLOCK_K)
        b_tiles = describe(b_ptr, depth, n, b_strides, BLOCK_K, BLOCK_N)
    else:
        a_ptrs = a_ptr + (rows * a_strides[1] + inner[None, :] * a_strides[2])
        b_ptrs = b_ptr + (inner[:, None] * b_strides[1] + columns * b_strides[2])
    total = tl.zeros((BLOCK_M, BLOCK_N), TOTAL)
    # If the loop could be skipped, NVIDIA's assembler would wait for each matrix instruction in it.
    for done in range(0, tl.maximum(depth, 1), BLOCK_K):
        if USE_TMA:
            a = load_described(a_tiles, first_row, done, a_strides)
            b = load_described(b_tiles, done, first_column, b_strides)
        else:
            in_depth = inner < depth - done
            a = tl.load(a_ptrs, in_rows & in_depth[None, :], 0)
            b = tl.load(b_ptrs, in_depth[:, None] & in_columns, 0)
            a_ptrs += BLOCK_K * a_strides[2]
            b_ptrs += BLOCK_K * b_strides[1]
        total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=TOTAL)
    finish(
        total, out_ptr, out_strides, addend_ptr, addend_strides, alpha, beta, epilogue,
        (matrix, rows, columns), (m, n), in_rows & in_columns, SPREADS,
    )  # fmt: skip


@triton.jit
def row_product(
    out_ptr, out_strides, a_ptr, a_strides, b_ptr, b_strides, addend_ptr, addend_strides, alpha, beta,
    epilogue, m, n, k, part_k, parts,
    TOTAL: tl.constexpr, K_AXIS: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    BANDS: tl.constexpr, INDEX: tl.constexpr, DEFERRED: tl.constexpr = False,
):  # fmt: skip
    """One row of `a` at a time, where too few fill a tile. It streams `b` as it lies in memory.

    The columns are cut into `BANDS`, and a program takes a block of each: a CPU fetches several distant
    streams faster than one.
    """
    band = tl.cdiv(n, BANDS)
    matrix, column_tile, row = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(band, BLOCK_N), m))
    batch, first = matrix // parts, matrix % parts * part_k
    end = tl.minimum(k, first + part_k)
    a_ptr += batch * a_strides[0] + row * a_strides[1]
    b_ptr += batch * b_strides[0]
    places = column_tile * BLOCK_N + tl.arange(0, BLOCK_N)

    TILE: tl.constexpr = (BLOCK_N, BLOCK_K) if K_AXIS == 1 else (BLOCK_K, BLOCK_N)
    totals = repeated(tl.zeros(TILE if DEFERRED else (BLOCK_N,), TOTAL), BANDS)
    for start in range(first, end, BLOCK_K):
        inner = tl.expand_dims(start + tl.arange(0, BLOCK_K), 1 - K_AXIS)
        a = convert(tl.load(a_ptr + inner * a_strides[2], inner < end, 0), TOTAL)
        terms: tl.tuple = ()
        for each in tl.static_range(BANDS):
            columns = tl.expand_dims(places + each * band, K_AXIS)
            active = (inner < end) & (columns < tl.minimum((each + 1) * band, n))
            b = tl.load(b_ptr + inner * b_strides[1] + columns * b_strides[2], active)
            products = tl.where(active, a * convert(b, TOTAL), 0)
            terms += (products if DEFERRED else tl.sum(products, K_AXIS),)
        totals = combined(totals, terms, plus, True)
    for each in tl.static_range(BANDS):
        total, columns = tl.sum(totals[each], K_AXIS) if DEFERRED else totals[each], places + each * band
        finish(
            total, out_ptr, out_strides, addend_ptr, addend_strides, alpha, beta, epilogue,
            (matrix, row, columns), (m, n), columns < tl.minimum((each + 1) * band, n), False,
        )  # fmt: skip
