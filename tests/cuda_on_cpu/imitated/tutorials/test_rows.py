"""Vector addition, fused softmax, dropout, layer norm, libdevice and dependent launches."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import driver

DEVICE = driver.active.get_active_torch_device()


@triton.jit
def axpy(x, y, out, a, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, a * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def test_vector_addition_and_its_benchmark():
    x, y, out = torch.rand(3, 5000, device="cuda")
    assert x.device == out.device == DEVICE

    def launch():
        axpy[lambda meta: (triton.cdiv(5000, meta["BLOCK"]),)](x, y, out, 2.0, 5000, BLOCK=1024)

    median, low, high = triton.testing.do_bench(launch, warmup=1, rep=1, quantiles=[0.5, 0.2, 0.8])
    torch.cuda.synchronize()
    assert torch.equal(out, 2 * x + y) and low <= median <= high


@triton.jit
def softmax_rows(out, x, stride, rows, columns, BLOCK: tl.constexpr, num_stages: tl.constexpr):
    j = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=num_stages):
        scores = tl.load(x + row * stride + j, j < columns, other=-float("inf"))
        weights = tl.exp(scores - tl.max(scores, 0))
        tl.store(out + row * stride + j, weights / tl.sum(weights, 0), j < columns)


def test_softmax_with_as_many_programs_as_are_resident():
    limits, warps = driver.active.utils.get_device_properties(DEVICE.index), 8
    x = torch.randn(61, 300, device="cuda")
    out, stages = torch.empty_like(x), 4 if limits["max_shared_mem"] > 200_000 else 2
    kernel = softmax_rows.warmup(
        out, x, 300, 61, 300, BLOCK=512, num_stages=stages, num_warps=warps, grid=(1,)
    )
    kernel._init_handles()
    by_registers = limits["max_num_regs"] // (kernel.n_regs * limits["warpSize"] * warps)
    by_shared_memory = limits["max_shared_mem"] // kernel.metadata.shared
    programs = min(limits["multiprocessor_count"] * min(by_registers, by_shared_memory), 61)
    kernel[(programs, 1, 1)](out, x, 300, 61, 300, 512, stages)
    torch.testing.assert_close(out, x.softmax(1))


@triton.jit
def drop(x, out, n, p, seed, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.where(tl.rand(seed, i) > p, tl.load(x + i, i < n) / (1 - p), 0), i < n)


def test_dropout_follows_its_seed():
    def dropped(seed):
        out = torch.empty_like(x)
        assert x.is_cuda and x.is_contiguous()
        drop[(triton.cdiv(4000, 256),)](x, out, 4000, 0.5, seed, BLOCK=256)
        return out.cpu()

    x = (1 + torch.rand(4000)).cuda()
    first = dropped(7)
    assert torch.equal(first, dropped(7)) and not torch.equal(first, dropped(8))
    assert torch.equal(first, 2 * x.cpu() * (first != 0)) and 1800 < first.count_nonzero() < 2200


@triton.jit
def normalised_row(x, n, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + j, j < n, other=0)
    centred = tl.where(j < n, row - tl.sum(row) / n, 0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    return centred * scale, scale


@triton.jit
def norm_forward(x, weight, out, n, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    unit, _ = normalised_row(x, n, BLOCK)
    tl.store(out + tl.program_id(0) * n + j, unit * tl.load(weight + j, j < n), j < n)


@triton.jit
def norm_backward(x, weight, dout, dx, partial_dweight, locks, n, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
    row, j = tl.program_id(0), tl.arange(0, BLOCK)
    unit, scale = normalised_row(x, n, BLOCK)
    dy = tl.load(dout + row * n + j, j < n, other=0)
    dunit = dy * tl.load(weight + j, j < n, other=0)
    tl.store(dx + row * n + j, scale * (dunit - (unit * tl.sum(unit * dunit) + tl.sum(dunit)) / n), j < n)
    # The rows of a group add to one partial sum, under its lock.
    lock, sums = locks + row % GROUPS, partial_dweight + row % GROUPS * n + j
    while tl.atomic_cas(lock, 0, 1) != 0:
        pass
    tl.store(sums, tl.load(sums, j < n) + dy * unit, j < n)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        out, (rows, n) = torch.empty_like(x), x.shape
        norm_forward[(rows,)](x, weight, out, n, BLOCK=triton.next_power_of_2(n), num_warps=4, num_ctas=1)
        return out

    @staticmethod
    def backward(ctx, dout):
        x, weight = ctx.saved_tensors
        dx, (rows, n) = torch.empty_like(x), x.shape
        sums, locks = torch.zeros(4, n, device=x.device), torch.zeros(4, dtype=torch.int32, device="cuda")
        norm_backward[(rows,)](x, weight, dout, dx, sums, locks, n, GROUPS=4, BLOCK=triton.next_power_of_2(n))
        return dx, sums.sum(0)


def test_layer_norm_with_locks():
    x, weight = (torch.randn(shape, device="cuda", requires_grad=True) for shape in ([37, 100], [100]))
    dout = torch.randn_like(x)
    ours, theirs = LayerNorm.apply(x, weight), F.layer_norm(x, [100], weight)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, (x, weight), dout)] for y in (ours, theirs)))


@triton.jit
def arcsine(x, out, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, libdevice.asin(tl.load(x + i)))


def test_libdevice_from_a_named_file():
    x, out = torch.rand(2, 64, device=DEVICE)
    arcsine[(1,)](x, out, BLOCK=64, extern_libs={"libdevice": "libdevice.10.bc"})
    torch.testing.assert_close(out, x.asin())


@triton.jit
def increment(x, OVERLAPS: tl.constexpr):
    at = x + tl.program_id(0) * 64 + tl.arange(0, 64)
    if OVERLAPS:
        tl.extra.cuda.gdc_wait()
    value = tl.load(at)
    if OVERLAPS:
        tl.extra.cuda.gdc_launch_dependents()
    tl.store(at, value + 1)


@pytest.mark.parametrize("insists", [False, True])
def test_dependent_launches(insists):
    x, overlaps = torch.zeros(256, device="cuda"), insists or torch.cuda.get_device_capability()[0] >= 9
    for _ in range(3):
        increment[(4,)](x, OVERLAPS=overlaps, launch_pdl=overlaps)
    assert x.tolist() == [3] * 256
