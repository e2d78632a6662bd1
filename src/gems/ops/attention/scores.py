"""For use inside kernels: from products of queries and keys to weights.

`rows` (queries) and `columns` (keys) broadcast against each other, so a tile may lie either way round.
"""

import triton
import triton.language as tl

from ...language import libdevice
from ...language.polynomials import short_exp2
from .arguments import Dropout, Operand

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def dot(a, b, acc, CFG: tl.constexpr):
    """`acc + a @ b`. A single row needs no `tl.dot`, which would first copy `b`."""
    if a.shape[0] == 1:
        return acc + tl.sum(tl.trans(a) * b, 0)[None, :]
    else:
        return tl.dot(a.to(CFG.DOT_DTYPE), b, acc, input_precision=CFG.PRECISION, out_dtype=CFG.ACC_DTYPE)


@triton.jit
def dot_transposed(a, b, CFG: tl.constexpr):
    """`a @ b.T`."""
    if a.shape[0] == 1:
        return tl.sum(a.to(CFG.ACC_DTYPE) * b, 1)[None, :]
    else:
        return dot(a, tl.trans(b), None, CFG)


@triton.jit
def scale_and_cap(products, scale, softcap, CFG: tl.constexpr):
    """The scores before masking, and the derivative of the soft cap."""
    if softcap is not None:
        tanh = libdevice.tanh(products * (scale / softcap))
        return tanh * softcap, 1 - tanh * tanh
    else:
        return products * scale if CFG.PRESCALED else products, 1.0


@triton.jit
def apply_mask(scores, mask, batch, head, rows, columns, valid):
    if mask is not None:
        mask = Operand(*mask)
        offsets = batch * mask.batch_stride + head * mask.head_stride + rows * mask.row_stride
        entries = tl.load(mask.ptr + (offsets + columns * mask.column_stride), valid, 0)
        if mask.ptr.dtype.element_ty.is_floating():
            scores += entries.to(scores.dtype)
        else:
            scores = tl.where(entries != 0, scores, -float("inf"))
    return scores


@triton.jit
def apply_window(scores, positions, columns, n, before, after):
    """Hides the keys from `n` on, and those too far from a query's position."""
    is_seen = columns < (n if after is None else tl.minimum(positions + after + 1, n))
    if before is not None:
        is_seen = is_seen & (columns >= positions - before)
    return tl.where(is_seen, scores, -float("inf"))


@triton.jit
def _exp2(x, CFG: tl.constexpr):
    return short_exp2(x) if CFG.POLYNOMIAL else tl.exp2(x)


@triton.jit
def unnormalized_weights(scores, row_max, to_log2, CFG: tl.constexpr):
    """exp2((scores - row_max) * to_log2). Subtracting first keeps a mask of `finfo.min` from overflowing."""
    if CFG.FMA:
        return _exp2(tl.fma(scores, to_log2, -(row_max * to_log2)), CFG)
    else:
        return _exp2((scores - row_max) * to_log2, CFG)


@triton.jit
def probabilities(scores, logsumexp, residual, scale, CFG: tl.constexpr):
    """`residual` is None, or what rounding took from `logsumexp`."""
    if CFG.FMA:
        tl.static_assert(residual is None)
        return _exp2(tl.fma(scores, scale * LOG2_E, logsumexp * -LOG2_E), CFG)
    else:
        logarithms = (scores if CFG.PRESCALED else scores * scale) - logsumexp
        if residual is not None:
            logarithms -= residual
        return _exp2(logarithms * LOG2_E, CFG)


@triton.jit
def dropout_gains(dropout, matrix, rows, start, CFG: tl.constexpr):
    """0 or 1 / (1 - p), for `rows` by the keys from `start`.

    One Philox counter serves four neighbouring keys, so the pattern does not depend on the tiles.
    """
    dropout = Dropout(*dropout)
    quads = (start // 4 + tl.arange(0, CFG.BLOCK_N // 4)).to(tl.uint32)[None, :]
    zero = tl.full((CFG.BLOCK_M, CFG.BLOCK_N // 4), 0, tl.uint32)
    counter = zero + quads, zero + rows.to(tl.uint32)[:, None], zero + matrix.to(tl.uint32), zero
    a, b, c, d = tl.philox(tl.load(dropout.seed_ptr), *counter)
    bits = tl.interleave(tl.interleave(a, c), tl.interleave(b, d))
    is_kept = (bits >> 8).to(tl.int32) >= (dropout.probability * 2**24).to(tl.int32)
    return tl.where(is_kept, dropout.keep_scale, 0)
