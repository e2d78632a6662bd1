"""A sum that is right whenever its programs happen not to overlap. Run it with GEMS_CHECK=1."""

import torch
import triton
import triton.language as tl

from gems import debug


@triton.jit
def sum_kernel(x_ptr, total_ptr, n, BLOCK: tl.constexpr, FIXED: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x_ptr + offsets, mask=offsets < n, other=0.0), axis=0)
    if FIXED:
        tl.atomic_add(total_ptr, part)
    else:
        tl.store(total_ptr, tl.load(total_ptr) + part)


def total(x, fixed=False):
    out = torch.zeros(())
    sum_kernel[(triton.cdiv(len(x), 64),)](x, out, len(x), BLOCK=64, FIXED=fixed)
    return out


x = debug.ramp(1000)
try:
    print("right this time:", bool(debug.compare(total(x), x.sum())))
except RuntimeError as error:
    print(error)
print("fixed:", bool(debug.compare(total(x, fixed=True), x.sum())))
