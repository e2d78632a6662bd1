"""A copy that is right on contiguous inputs, and scrambles a transposed one."""

import torch
import triton
import triton.language as tl

from gems import debug


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, row_stride, column_stride, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * row_stride + columns * column_stride, mask=columns < n)
    tl.store(out_ptr + row * n + columns, x, mask=columns < n)


def copy(x, fixed=False):
    out, (rows, n) = torch.empty(x.shape), x.shape
    strides = x.stride() if fixed else (x.stride(0), 1)
    copy_kernel[(rows,)](x, out, n, *strides, BLOCK=triton.next_power_of_2(n))
    return out


x = debug.ramp(4, 3).T
print(debug.compare(copy(x), x).heat_map())
with debug.show_launches():
    debug.print_tensor(copy(x), "out")
print("fixed:", bool(debug.compare(copy(x, fixed=True), x)))
