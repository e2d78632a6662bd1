"""libdevice's integer and bit functions, in plain Triton."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def ffs(x):
    return tl.where(x == 0, 0, libdevice.popc(x ^ (x - 1)))


@triton.jit
def _pair(high, low):
    return (high.to(tl.int64) << 32) | (low.to(tl.int64) & 0xFFFFFFFF)


@triton.jit
def byte_perm(x, y, selector):
    result = tl.zeros_like(x)
    for k in tl.static_range(4):
        result |= ((_pair(y, x) >> ((selector >> 4 * k & 7) * 8)).to(tl.int32) & 0xFF) << 8 * k
    return result


@triton.jit
def mulhi(x, y):
    """Read as unsigned, a negative factor adds the other factor to the high half."""
    UNSIGNED: tl.constexpr = tl.uint32 if x.dtype.primitive_bitwidth == 32 else tl.uint64
    high = tl.umulhi(x.to(UNSIGNED), y.to(UNSIGNED)).to(x.dtype)
    return high - tl.where(x < 0, y, 0) - tl.where(y < 0, x, 0)


@triton.jit
def mul24(x, y):
    return ((x << 8 >> 8).to(tl.int64) * (y << 8 >> 8).to(tl.int64)).to(x.dtype)


@triton.jit
def hadd(x, y):
    return (x & y) + ((x ^ y) >> 1)


@triton.jit
def rhadd(x, y):
    return (x | y) - ((x ^ y) >> 1)


@triton.jit
def sad(x, y, total):
    return (tl.abs(x.to(tl.int64) - y.to(tl.int64)) + total.to(tl.int64)).to(x.dtype)


@triton.jit
def hiloint2double(high, low):
    return _pair(high, low).to(tl.float64, bitcast=True)


@triton.jit
def double2hiint(x):
    return (x.to(tl.int64, bitcast=True) >> 32).to(tl.int32)


@triton.jit
def double2loint(x):
    return x.to(tl.int64, bitcast=True).to(tl.int32)
