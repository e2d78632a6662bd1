"""`tl.dot_scaled`, against operands that torch has decoded and scaled."""

import pytest
import torch
import triton

from gems.runtime.errors import CompileError

from .sources import check, small_integers

DTYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)


def operand(form, shape, packed_axis):
    """As it is stored, and its values."""
    if form in DTYPES:
        values = small_integers(*shape, dtype=torch.float64, seed=len(shape) + packed_axis) / 2
        return values.to(DTYPES[form]), values
    codes = torch.randint(0, 16, shape, dtype=torch.uint8)
    low, high = codes.unflatten(packed_axis, (-1, 2)).unbind(packed_axis)
    return (low | high << 4).contiguous(), E2M1[codes.long()]


def scales(*shape, run=32):
    """As they are stored, and the factor of each element."""
    exponents = torch.randint(126, 130, (*shape[:-1], shape[-1] // run), dtype=torch.uint8)
    return exponents, (exponents.double() - 127).exp2().repeat_interleave(run, -1)


@pytest.mark.parametrize(
    ("left", "right"),
    [("e4m3", "e4m3"), ("e2m1", "e2m1"), ("e5m2", "e2m1"), ("e2m1", "bf16"), ("fp16", "e4m3")],
)
def test_formats(left, right):
    (a, x), (b, y) = operand(left, (16, 128), -1), operand(right, (128, 32), -2)
    (s, row_factors), (t, column_factors) = scales(16, 128), scales(32, 128)
    c = small_integers(16, 32)
    cases = {
        f"tl.dot_scaled(a, s, '{left}', b, t, '{right}', c)": (x * row_factors) @ (y * column_factors.T) + c,
        f"tl.dot_scaled(a, s, '{left}', b, None, '{right}')": (x * row_factors) @ y,
        f"tl.dot_scaled(a, None, '{left}', b, t, '{right}')": x @ (y * column_factors.T),
    }
    check({text: value.float() for text, value in cases.items()}, a=a, b=b, c=c, s=s, t=t)


def test_fp4_packed_along_rows_and_columns():
    (a, x), (b, y) = operand("e2m1", (16, 64), -2), operand("e2m1", (64, 32), -1)
    (s, row_factors), (t, column_factors) = scales(16, 64), scales(32, 64)
    expression = "tl.dot_scaled(a, s, 'e2m1', b, t, 'e2m1', lhs_k_pack=False, rhs_k_pack=False)"
    check({expression: ((x * row_factors) @ (y * column_factors.T)).float()}, a=a, b=b, s=s, t=t)


@pytest.mark.skipif(triton.__version__.startswith("3.6"), reason="this Triton takes no batch of scales")
def test_batch():
    (a, x), (b, y) = operand("e4m3", (2, 16, 64), -1), operand("e2m1", (2, 64, 32), -2)
    (s, row_factors), (t, column_factors) = scales(2, 16, 64), scales(2, 32, 64)
    expected = (x * row_factors) @ (y * column_factors.mT)
    check({"tl.dot_scaled(a, s, 'e4m3', b, t, 'e2m1')": expected.float()}, a=a, b=b, s=s, t=t)


def test_fp8_scales():
    (a, x), (b, y) = operand("e2m1", (16, 64), -1), operand("e2m1", (64, 32), -2)
    s, t = ((torch.randint(8, 16, (size, 4)) / 8).to(torch.float8_e4m3fn) for size in (16, 32))
    expected = (x * s.double().repeat_interleave(16, 1)) @ (y * t.double().repeat_interleave(16, 1).T)
    check({"tl.dot_scaled(a, s, 'e2m1', b, t, 'e2m1')": expected.float()}, a=a, b=b, s=s, t=t)


def test_ends_of_the_range_of_scales():
    a, b = torch.full((4, 32), 2.0).to(torch.float8_e4m3fn), torch.eye(32).to(torch.float8_e4m3fn)
    s = torch.tensor([[0], [1], [253], [255]], dtype=torch.uint8)
    expected = torch.tensor([[2.0**-126], [2.0**-125], [2.0**127], [torch.nan]]).repeat(1, 32)
    check({"tl.dot_scaled(a, s, 'e4m3', b, None, 'e4m3')": expected}, a=a, b=b, s=s)


def test_fp16_keeps_all_its_bits():
    a, b = torch.full((32, 32), 1 + 2.0**-10, dtype=torch.float16), torch.eye(32).to(torch.float8_e4m3fn)
    t = torch.full((32, 1), 128, dtype=torch.uint8)
    check({"tl.dot_scaled(a, None, 'fp16', b, t, 'e4m3')": 2 * a.float()}, a=a, b=b, t=t)


def test_scales_without_the_batch_are_refused():
    a, s = operand("e4m3", (2, 32, 32), -1)[0], scales(32, 32)[0]
    with pytest.raises((CompileError, triton.CompilationError, RuntimeError)):
        check({"tl.dot_scaled(a, s, 'e4m3', a, None, 'e4m3')": torch.zeros(2, 32, 32)}, a=a, s=s)
