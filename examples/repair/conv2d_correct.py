"""Conv2D in Triton: each program computes a block of pixels of one image, for one filter."""

import torch
import triton
import triton.language as tl


@triton.jit
def conv2d_kernel(
    x_ptr, w_ptr, out_ptr, channels, height, width, filters, out_h, out_w, size, BLOCK: tl.constexpr
):
    pixels = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    image, filter_ = tl.program_id(1), tl.program_id(2)
    rows, columns = pixels // out_w, pixels % out_w
    mask = pixels < out_h * out_w

    total = tl.zeros([BLOCK], tl.float32)
    for c in range(channels):
        for i in range(size):
            for j in range(size):
                offsets = ((image * channels + c) * height + rows + i) * width + columns + j
                weight = tl.load(w_ptr + ((filter_ * channels + c) * size + i) * size + j)
                total += tl.load(x_ptr + offsets, mask=mask, other=0.0) * weight
    tl.store(out_ptr + (image * filters + filter_) * out_h * out_w + pixels, total, mask=mask)


def conv2d(x, weight):
    """Square filters, stride 1, no padding."""
    images, channels, height, width = x.shape
    filters, _, size, _ = weight.shape
    out_h, out_w = height - size + 1, width - size + 1
    out = torch.empty(images, filters, out_h, out_w, dtype=x.dtype, device=x.device)
    grid = (triton.cdiv(out_h * out_w, 128), images, filters)
    sizes = (channels, height, width, filters, out_h, out_w, size)
    conv2d_kernel[grid](x.contiguous(), weight.contiguous(), out, *sizes, BLOCK=128)
    return out
