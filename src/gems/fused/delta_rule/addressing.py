"""For use inside kernels: which part of the problem a program has, and how it loads and stores it."""

import triton
import triton.language as tl

from ...language.blocks import unravel
from ...ops.attention.addressing import Origin, below, row_pointers, store_rows
from ...ops.attention.arguments import Operand


@triton.jit
def assign_chunk(length, heads, group, CFG: tl.constexpr, INDEX: tl.constexpr):
    """This program's value head, key head and chunk. Neighbouring programs take neighbouring memory."""
    batch, chunk, head = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(length, CFG.CHUNK), heads))
    return Origin(batch, head, 0), Origin(batch, head // group, 0), chunk


@triton.jit
def assign_columns(v, heads, group, CFG: tl.constexpr, INDEX: tl.constexpr):
    """This program's value head, key head and first column of the state."""
    tiles = tl.cdiv(Operand(*v).columns, CFG.BLOCK_V)
    batch, head, tile = unravel(tl.program_id(0).to(INDEX), (1, heads, tiles))
    return Origin(batch, head, 0), Origin(batch, head // group, 0), tile * CFG.BLOCK_V


@triton.jit
def from_column(x, first):
    x = Operand(*x)
    start = x.ptr + first * x.column_stride
    return Operand(start, x.batch_stride, x.head_stride, x.row_stride, x.column_stride, x.columns - first)


@triton.jit
def tokens_of(chunk, length, CFG: tl.constexpr):
    """A chunk's tokens, and which of them exist. The others load as zeros, and so leave the state alone."""
    tokens = chunk * CFG.CHUNK + tl.arange(0, CFG.CHUNK)
    return tokens, tokens < length


@triton.jit
def load_gate(gate, origin, tokens, valid, CFG: tl.constexpr):
    return tl.load(row_pointers(Operand(*gate), origin, tokens), valid, 0).to(CFG.ACC_DTYPE)


@triton.jit
def load_state(states, origin, index, column, key_size, CFG: tl.constexpr):
    """A tile of a head's state number `index`, or zeros without `states`."""
    if states is None:
        return tl.full((CFG.BLOCK_K, CFG.BLOCK_V), 0, CFG.ACC_DTYPE)
    else:
        states = from_column(states, column)
        rows, columns = tl.arange(0, CFG.BLOCK_K)[:, None], tl.arange(0, CFG.BLOCK_V)[None, :]
        pointers = row_pointers(states, origin, index * key_size + rows) + columns * states.column_stride
        valid = below(rows, key_size, CFG.HEAD_IS_PADDED) & below(columns, states.columns, CFG.HEAD_IS_PADDED)
        return tl.load(pointers, valid, 0).to(CFG.ACC_DTYPE)


@triton.jit
def store_state(states, origin, index, column, key_size, state, CFG: tl.constexpr):
    if states is not None:
        rows = tl.arange(0, CFG.BLOCK_K)
        valid = below(rows, key_size, CFG.HEAD_IS_PADDED)
        store_rows(from_column(states, column), origin, index * key_size + rows, valid, state, CFG)


@triton.jit
def inverse_norm(x, CFG: tl.constexpr):
    """What scales `x` to length 1 along its last axis, if the call asks for that."""
    x = x.to(CFG.ACC_DTYPE)
    squares = tl.sum(x * x, len(x.shape) - 1)
    return 1 / tl.sqrt(squares + 1e-6) if CFG.NORMALIZE else tl.full(squares.shape, 1, CFG.ACC_DTYPE)
