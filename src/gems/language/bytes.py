"""Arithmetic on the bytes of 32-bit words."""

import triton
import triton.language as tl

from ..interop.triton_builtins.forwarding import own_or


@triton.jit
def portable_dp4a(codes, values, total):
    """`total` plus the dot product of four bytes below 128 with four signed bytes."""
    for shift in tl.static_range(0, 32, 8):
        total += (codes >> shift & 0x7F) * (values >> shift).to(tl.int8)
    return total


dp4a = own_or("gems_dp4a", portable_dp4a)
