"""For use inside kernels: from products of queries and keys to weights.

`rows` (queries) and `columns` (keys) broadcast against each other, so a tile may lie either way round.
"""

import triton
import triton.language as tl

from ...language import libdevice
from ...language.polynomials import short_exp2

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def product(a, b, total, F: tl.constexpr):
    """`total + a @ b`. A single row needs no `dot`, which would first copy `b`."""
    if a.shape[0] == 1:
        return total + tl.sum(tl.trans(a) * b, 0)[None, :]
    else:
        return tl.dot(a.to(F.OPERAND), b, total, input_precision=F.PRECISION, out_dtype=F.TOTAL)


@triton.jit
def pairwise(a, b, F: tl.constexpr):
    """Each row of `a` times each row of `b`."""
    if a.shape[0] == 1:
        return tl.sum(a.to(F.TOTAL) * b, 1)[None, :]
    else:
        return product(a, tl.trans(b), None, F)


@triton.jit
def capped(products, scale, softcap, F: tl.constexpr):
    """Scores before masks, and their slope against the scaled products."""
    if softcap is not None:
        bent = libdevice.tanh(products * (scale / softcap))
        return bent * softcap, 1 - bent * bent
    else:
        return products * scale if F.SCALED else products, 1.0


@triton.jit
def masked(scores, mask, batch, head, rows, columns, valid):
    if mask is not None:
        at = batch * mask[1] + head * mask[2] + rows * mask[3] + columns * mask[4]
        entries = tl.load(mask[0] + at, valid, 0)
        if mask[0].dtype.element_ty.is_floating():
            scores += entries.to(scores.dtype)
        else:
            scores = tl.where(entries != 0, scores, -float("inf"))
    return scores


@triton.jit
def banded(scores, positions, columns, n, before, after):
    """Hides the keys past the end, and those too far from a query's position."""
    is_seen = columns < (n if after is None else tl.minimum(positions + after + 1, n))
    if before is not None:
        is_seen = is_seen & (columns >= positions - before)
    return tl.where(is_seen, scores, -float("inf"))


@triton.jit
def _exp2(x, F: tl.constexpr):
    return short_exp2(x) if F.POLYNOMIAL else tl.exp2(x)


@triton.jit
def weights(scores, top, unit, F: tl.constexpr):
    """exp2((scores - top) * unit). Subtracting first keeps a mask of the least finite number finite."""
    return _exp2(tl.fma(scores, unit, -(top * unit)) if F.FMA else (scores - top) * unit, F)


@triton.jit
def probabilities(scores, logsumexp, scale, F: tl.constexpr):
    if F.FMA:
        return _exp2(tl.fma(scores, scale * LOG2_E, logsumexp * -LOG2_E), F)
    else:
        return _exp2(((scores if F.SCALED else scores * scale) - logsumexp) * LOG2_E, F)


@triton.jit
def dropout_gains(dropout, matrix, rows, start, F: tl.constexpr):
    """0 or 1 / (1 - p), for `rows` by the keys from `start`. `dropout` is (seed's address, p, that gain).

    One Philox counter serves four neighbouring keys, so the pattern does not depend on the tiles.
    """
    quads = (start // 4 + tl.arange(0, F.BLOCK_N // 4)).to(tl.uint32)[None, :]
    zero = tl.full((F.BLOCK_M, F.BLOCK_N // 4), 0, tl.uint32)
    counter = zero + quads, zero + rows.to(tl.uint32)[:, None], zero + matrix.to(tl.uint32)
    a, b, c, d = tl.philox(tl.load(dropout[0]), counter[0], counter[1], counter[2], zero)
    bits = tl.interleave(tl.interleave(a, c), tl.interleave(b, d))
    is_kept = (bits >> 8).to(tl.int32) >= (dropout[1] * 16777216).to(tl.int32)
    return tl.where(is_kept, dropout[2], 0)
