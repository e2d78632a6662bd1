"""A softmax that is right on small inputs, and gives NaN on large ones."""

import torch
import triton
import triton.language as tl

from gems import debug


@triton.jit
def softmax_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr, FIXED: tl.constexpr, WATCH: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * n + columns
    x = tl.load(x_ptr + offsets, mask=columns < n, other=-float("inf"))
    if FIXED:
        x -= tl.max(x, axis=0)
    weights = tl.exp(x)
    if WATCH is not None:
        debug.print_block("largest x", tl.max(x, axis=0), WATCH)
        debug.print_block("sum of exp", tl.sum(weights, axis=0), WATCH)
    tl.store(out_ptr + offsets, weights / tl.sum(weights, axis=0), mask=columns < n)


def softmax(x, fixed=False, watch=None):
    out, (rows, n) = torch.empty_like(x), x.shape
    softmax_kernel[(rows,)](x, out, n, triton.next_power_of_2(n), fixed, watch)
    return out


x = debug.ramp(4, 6, step=4)
comparison = debug.compare(softmax(x), x.softmax(1))
print(comparison, flush=True)
softmax(x, watch=comparison.worst[0])
print("fixed:", bool(debug.compare(softmax(x, fixed=True), x.softmax(1))))
