import pytest
import torch
import torch.nn.functional as F

import gems
from gems import fused

DEVICE = gems.device()
E4M3 = torch.float8_e4m3fn


def served(function, *arguments):
    with gems.record() as calls:
        result = function(*arguments)
    assert calls.handled == {f"gems.{function.__name__}": 1}
    return result


def spread(scales, shape, sides):
    """A scale for each element."""
    for dim, side in zip((-2, -1), sides, strict=True):
        scales = scales.repeat_interleave(side, dim).narrow(dim, 0, shape[dim])
    return scales


@pytest.mark.parametrize(
    ("shape", "block", "sides", "dtype"),
    [
        ((3, 5, 700), None, (1, 700), torch.bfloat16),
        ((3, 5, 700), 128, (1, 128), torch.float16),
        ((2, 50), 128, (1, 128), torch.float32),
        ((300, 260), (128, 128), (128, 128), torch.float32),
    ],
)
def test_each_block_is_scaled_to_the_largest_code_and_rounded_as_torch_rounds(shape, block, sides, dtype):
    x = (torch.randn(shape) * torch.randn(shape).mul(2).exp()).clamp(-6e4, 6e4).to(dtype)
    codes, scales = (each.cpu() for each in served(fused.quantize_fp8, x.to(DEVICE), block))
    wanted_scales = F.max_pool2d(x.float().abs().view(-1, *shape[-2:]), sides, ceil_mode=True) / 448
    assert torch.equal(scales, wanted_scales.view(*shape[:-2], *wanted_scales.shape[1:]))
    wanted = (x.float() * spread(scales, shape, sides).reciprocal()).to(E4M3)
    assert codes.dtype == E4M3 and torch.equal(codes.view(torch.uint8), wanted.view(torch.uint8))


def test_every_tie_and_subnormal_is_rounded_as_torch_rounds_it():
    values = torch.arange(127, dtype=torch.uint8).view(E4M3).float()
    ties = (values[1:] + values[:-1]) / 2
    x = torch.cat([values, ties, ties.nextafter(values[1:]), ties.nextafter(values[:-1])])
    x = torch.cat([x, -x])
    codes, scales = served(fused.quantize_fp8, x.to(DEVICE))
    assert scales.item() == 1 and torch.equal(codes.cpu().view(torch.uint8), x.to(E4M3).view(torch.uint8))


def test_zeros_stay_zeros_and_what_is_not_finite_spoils_only_its_own_row():
    x = torch.tensor([[0, 0], [1, torch.nan], [1, torch.inf], [-448, 2]], device=DEVICE)
    codes, scales = served(fused.quantize_fp8, x)
    wanted = torch.tensor([[0, 0], [torch.nan] * 2, [torch.nan] * 2, [-448, 2]])
    torch.testing.assert_close(codes.cpu().float() * scales.cpu(), wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("leading", "k", "n"), [((2, 70), 384, 256), ((3,), 300, 130), ((0,), 128, 16)])
def test_the_block_scaled_product_is_that_of_the_scaled_codes(leading, k, n):
    x, weight = (torch.randn(*rows, k) * torch.rand(*rows, 1) for rows in (leading, (n,)))
    x, weight = fused.quantize_fp8(x.to(DEVICE), 128), fused.quantize_fp8(weight.to(DEVICE), (128, 128))
    actual = served(fused.block_scaled_matmul, *x, *weight, torch.float32)
    a, b = (
        codes.cpu().double() * spread(scales.cpu(), codes.shape, sides)
        for (codes, scales), sides in ((x, (1, 128)), (weight, (128, 128)))
    )
    # The tensor cores sum a block's fp8 products with about 14 bits.
    share = 2**-20 if DEVICE.type == "cpu" else 2**-11
    assert actual.shape == (*leading, n)
    assert ((actual.cpu() - a @ b.T).abs() <= share * (a.abs() @ b.abs().T)).all()


def test_both_compile_and_need_no_gradient():
    def layer(x, weight):
        return fused.block_scaled_matmul(*fused.quantize_fp8(x, 128), *fused.quantize_fp8(weight, (128, 128)))

    x, weight = (torch.randn(rows, 256, device=DEVICE, requires_grad=True) for rows in (4, 128))
    with gems.record() as calls:
        result = torch.compile(layer, backend="gems", fullgraph=True)(x, weight)
    assert calls.handled == {"gems.quantize_fp8": 2, "gems.block_scaled_matmul": 1}
    assert torch.equal(result, layer(x, weight)) and not result.requires_grad


@pytest.mark.parametrize(
    ("shape", "dtype", "block", "message"),
    [
        ((4, 8), torch.float32, 0, "block must be one or two sizes above 0"),
        ((4, 8), torch.float32, (1, 2, 3), "block must be one or two sizes above 0"),
        ((2, 4, 8), torch.float32, (2, 2), "need a matrix"),
        ((4, 0), torch.float32, None, "not empty"),
        ((4, 8), torch.int32, None, "must be fp32, fp16 or bf16"),
    ],
)
def test_bad_input_to_quantisation_is_named(shape, dtype, block, message):
    with pytest.raises(ValueError, match=message):
        fused.quantize_fp8(torch.ones(shape, dtype=dtype, device=DEVICE), block)


def test_bad_input_to_the_product_is_named():
    x = torch.ones(4, 256, device=DEVICE)
    by_run, by_row, by_block = (fused.quantize_fp8(x, block) for block in (128, None, (128, 128)))
    with pytest.raises(ValueError, match=r"x_scales must have the shape \(4, 2\)"):
        fused.block_scaled_matmul(*by_row, *by_block)
    with pytest.raises(ValueError, match=r"weight_scales must have the shape \(1, 2\)"):
        fused.block_scaled_matmul(*by_run, *by_run)
    with pytest.raises(ValueError, match="must be float8_e4m3fn"):
        fused.block_scaled_matmul(x, by_run[1], *by_block)
