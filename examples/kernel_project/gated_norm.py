"""`rms_norm(x) * weight * silu(gate)` in one Triton kernel each way. It is written for a GPU alone."""

import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({}, num_warps=warps) for warps in (2, 4, 8)]


@triton.autotune(CONFIGS, key=["width"])
@triton.jit
def forward_kernel(x_ptr, gate_ptr, weight_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, mask = tl.program_id(0).to(tl.int64) * width + columns, columns < width
    x = tl.load(x_ptr + offsets, mask, other=0).to(tl.float32)
    gate = tl.load(gate_ptr + offsets, mask, other=0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, mask, other=0).to(tl.float32)
    unit = x * tl.rsqrt(tl.sum(x * x) / width + eps)
    tl.store(out_ptr + offsets, unit * weight * gate * tl.sigmoid(gate), mask)


@triton.jit
def backward_kernel(
    x_ptr, gate_ptr, weight_ptr, dout_ptr, dx_ptr, dgate_ptr, dweight_ptr, rows, width, eps,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """Each program takes every n-th row, and leaves its share of the weight's gradient."""
    columns = tl.arange(0, BLOCK)
    mask = columns < width
    weight = tl.load(weight_ptr + columns, mask, other=0).to(tl.float32)
    dweight = tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        offsets = tl.cast(row, tl.int64) * width + columns
        x = tl.load(x_ptr + offsets, mask, other=0).to(tl.float32)
        gate = tl.load(gate_ptr + offsets, mask, other=0).to(tl.float32)
        dout = tl.load(dout_ptr + offsets, mask, other=0).to(tl.float32)
        scale, sigmoid = tl.rsqrt(tl.sum(x * x) / width + eps), tl.sigmoid(gate)
        unit, dnorm = x * scale, dout * gate * sigmoid
        dunit = dnorm * weight
        tl.store(dx_ptr + offsets, scale * (dunit - unit * tl.sum(dunit * unit) / width), mask)
        tl.store(dgate_ptr + offsets, dout * unit * weight * sigmoid * (1 + gate * (1 - sigmoid)), mask)
        dweight += dnorm * unit
    tl.store(dweight_ptr + tl.program_id(0) * width + columns, dweight, mask)


class GatedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gate, weight, eps):
        ctx.save_for_backward(x, gate, weight)
        ctx.eps, out, width = eps, torch.empty_like(x), len(weight)
        with torch.cuda.device(x.device):
            forward_kernel[(x.numel() // width,)](
                x, gate, weight, out, width, eps, BLOCK=triton.next_power_of_2(width)
            )
        return out

    @staticmethod
    def backward(ctx, dout):
        x, gate, weight = ctx.saved_tensors
        programs, width = torch.cuda.get_device_properties(x.device).multi_processor_count, len(weight)
        dx, dgate = torch.empty_like(x), torch.empty_like(gate)
        dweight = torch.empty(programs, width, device=x.device)
        with torch.cuda.device(x.device):
            backward_kernel[(programs,)](
                x, gate, weight, dout.contiguous(), dx, dgate, dweight, x.numel() // width, width, ctx.eps,
                BLOCK=triton.next_power_of_2(width),
            )  # fmt: skip
        return dx, dgate, dweight.sum(0).to(weight.dtype), None


def gated_norm(x: torch.Tensor, gate: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    if not (x.is_cuda and gate.is_cuda and weight.is_cuda):
        raise ValueError("gated_norm needs CUDA tensors")
    if gate.shape != x.shape or weight.shape != x.shape[-1:]:
        raise ValueError("gate must have x's shape, and weight its last dimension")
    return GatedNorm.apply(x.contiguous(), gate.contiguous(), weight.contiguous(), eps)
