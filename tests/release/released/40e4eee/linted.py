"""A Conv2D kernel written with CUDA habits. It does not compile; conv2d_correct.py is its correct form."""

import torch
import triton
import triton.language as tl


@triton.jit
def conv2d_kernel(x_ptr, w_ptr, out_ptr, channels, height, width, filters, out_h, out_w, size):
    pixel = tl.block_idx_x * tl.block_dim_x + tl.thread_idx_x
    image, filter_ = tl.program_id(1), tl.program_id(2)
    row, column = pixel // out_w, pixel % out_w

    weights = tl.shared_memory([channels * size * size], tl.float32)
    taps = tl.arange(0, channels * size * size)
    weights = tl.load(w_ptr + filter_ * channels * size * size + taps)
    tl.syncthreads()

    if pixel < out_h * out_w:
        total = 0.0
        for c in range(channels):
            for i in range(size):
                for j in range(size):
                    value = x_ptr[((image * channels + c) * height + row + i) * width + column + j]
                    total += value * weights[(c * size + i) * size + j]
        out_ptr[(image * filters + filter_) * out_h * out_w + pixel] = total


def conv2d(x, weight):
    """Square filters, stride 1, no padding."""
    images, channels, height, width = x.shape
    filters, _, size, _ = weight.shape
    out_h, out_w = height - size + 1, width - size + 1
    out = torch.empty(images, filters, out_h, out_w, device="cuda")
    grid = (triton.cdiv(out_h * out_w, 128), images, filters)
    sizes = (channels, height, width, filters, out_h, out_w, size)
    conv2d_kernel[grid](x.contiguous(), weight.contiguous(), out, *sizes)
    return out
