"""aten's quantised products. Most inputs are small integers and powers of two, so that results are exact."""

import os
import subprocess
import sys

import pytest
import torch

import gems
from gems.ops.quantized import int4_panels

from ..support import DEVICE, check, check_raises, make

aten = torch.ops.aten
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
# One row at a time, a short tile, and several tiles with an edge.
ROWS = (1, 9, 70)

on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="torch has these calls only on a CPU")
with_known_layout = pytest.mark.skipif(
    not int4_panels.stock_layout(), reason="gems declines this CPU's layout"
)


def integers(*shape, dtype=torch.float32, low=-8, high=8):
    return make(*shape, dtype=torch.int64, low=low, high=high).to(dtype)


def powers_of_two(*shape, dtype=torch.float32):
    return integers(*shape, low=-3, high=1).exp2().to(dtype)


def int8(*shape):
    return integers(*shape, dtype=torch.int8, low=-128, high=128)


def test_int_mm():
    check(torch._int_mm, int8(70, 264), int8(136, 264).T, served="_int_mm.default")


@on_cpu
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1100, 33), (9, 5, 70), (70, 131, 3), (3, 0, 4), (0, 3, 4)])
def test_int_mm_of_any_shape_and_layout(m, k, n):
    check(torch._int_mm, int8(m, k), int8(n, k).T, served="_int_mm.default")
    # Not against torch, whose oneDNN path gives wrong sums for a row whose strides are both 1.
    a, b = int8(k, m).T, int8(k, n)
    with gems.use_gems(force=True), gems.record() as calls:
        result = torch._int_mm(a, b)
    assert calls.handled["_int_mm.default"] and torch.equal(result, a.int() @ b.int())


def test_int_mm_is_exact_beyond_the_integers_of_fp32():
    a = torch.full((24, 4096), -128, dtype=torch.int8, device=DEVICE)
    a[:, 0] = 1
    assert check(torch._int_mm, a, a.T, served="_int_mm.default").eq(4095 * 128**2 + 1).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("m", ROWS)
def test_int8_weights(m, dtype):
    x = integers(m, 2 * 1040, dtype=dtype)[:, :1040]
    arguments = x, int8(37, 1040), powers_of_two(37, dtype=dtype)
    check(aten._weight_int8pack_mm, *arguments, served="_weight_int8pack_mm.default", exact=True)


def int4_arguments(m, k, n, group, dtype=torch.float32):
    packed = aten._convert_weight_to_int4pack_for_cpu(integers(n, k, dtype=torch.int32, low=0, high=16), 1)
    pairs = torch.stack([powers_of_two(k // group, n), integers(k // group, n)], 2)
    return integers(m, k, dtype=dtype), packed, group, pairs.to(dtype)


@on_cpu
@with_known_layout
@pytest.mark.parametrize(
    ("m", "k", "n", "group", "dtype"),
    [
        (1, 96, 112, 32, torch.bfloat16),
        (2, 256, 64, 128, torch.float16),
        (9, 512, 16, 256, torch.float32),
        (70, 96, 208, 32, torch.bfloat16),
    ],
)
def test_int4_weights(m, k, n, group, dtype):
    arguments = int4_arguments(m, k, n, group, dtype)
    check(
        aten._weight_int4pack_mm_for_cpu, *arguments, served="_weight_int4pack_mm_for_cpu.default", exact=True
    )


@on_cpu
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_int4_weights_in_the_layouts_of_narrower_cpus(capability):
    own = torch.backends.cpu.get_cpu_capability()
    if own not in ("AVX2", "AVX512") or own == capability.upper():
        pytest.skip("not a narrower layout than this CPU's")
    script = f"""
import torch
from {__name__} import test_int4_weights
assert torch.backends.cpu.get_cpu_capability() == {capability.upper()!r}
for rows in (1, 70):
    test_int4_weights(rows, 96, 112, 32, torch.bfloat16)
"""
    environment = os.environ | {"ATEN_CPU_CAPABILITY": capability, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@on_cpu
def test_an_unknown_int4_layout_is_left_to_torch(monkeypatch):
    monkeypatch.setattr(int4_panels, "LAYOUTS", {})
    arguments = int4_arguments(3, 32, 48, 32)
    with gems.use_gems(force=True), gems.record() as calls:
        result = aten._weight_int4pack_mm_for_cpu(*arguments)
    assert calls.fallbacks == {("_weight_int4pack_mm_for_cpu.default", "packed layout of this CPU"): 1}
    assert torch.equal(result, aten._weight_int4pack_mm_for_cpu(*arguments))


def dynamic_arguments(x, n, group, has_bias=True):
    k = x.shape[1]
    weights, bias = integers(n, k // 2, dtype=torch.uint8, low=0, high=256), integers(n) if has_bias else None
    packed = aten._dyn_quant_pack_4bit_weight(weights, powers_of_two(n, k // group), bias, group, k, n)
    if packed.dtype != torch.float32:
        pytest.skip("gems declines KleidiAI's layout")
    return x, packed, group, k, n


@on_cpu
@pytest.mark.parametrize("m", ROWS)
@pytest.mark.parametrize(
    ("k", "group", "dtype"), [(300, 300, torch.float32), (192, 96, torch.float32), (300, 300, torch.bfloat16)]
)
def test_dynamic_int4(m, k, group, dtype):
    arguments = dynamic_arguments(make(m, k, dtype=dtype), 37, group, has_bias=False)
    check(aten._dyn_quant_matmul_4bit, *arguments, served="_dyn_quant_matmul_4bit.default")


@on_cpu
def test_dynamic_int4_rounds_activations_as_torch_does():
    halves = torch.cat([torch.arange(-127.5, 126), torch.tensor([-128.0, 127.0])])  # The scale is 1.
    x = torch.stack([halves, halves + 128, halves - 127, torch.zeros(256), torch.full((256,), 255.0)])
    arguments = dynamic_arguments(x, 5, 256)
    check(aten._dyn_quant_matmul_4bit, *arguments, served="_dyn_quant_matmul_4bit.default", exact=True)


@on_cpu
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_dynamic_int4_leaves_what_it_cannot_round_to_torch(value):
    x = make(1, 300)
    x[0, 7] = value
    arguments = dynamic_arguments(x, 37, 300, has_bias=False)
    check(aten._dyn_quant_matmul_4bit, *arguments, served=(), fallbacks="invalid value", exact=True)


@on_cpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_dynamic_int4_saturates(dtype):
    arguments = dynamic_arguments(torch.full((1, 300), 3e38, dtype=dtype), 37, 300, has_bias=False)
    result = check(aten._dyn_quant_matmul_4bit, *arguments, served="_dyn_quant_matmul_4bit.default")
    assert result.abs().max() == torch.finfo(dtype).max


@pytest.mark.parametrize("m", ROWS)
def test_scaled_mm_by_row_and_column(m):
    a, b = integers(m, 144, dtype=E4M3), integers(48, 144, dtype=E4M3).T
    scales, bias = (powers_of_two(m, 1), powers_of_two(1, 48)), integers(48, dtype=torch.bfloat16)
    result = check(aten._scaled_mm, a, b, *scales, bias, None, torch.bfloat16, served="_scaled_mm.default")
    assert torch.equal(result, (a.float() @ b.float() * scales[0] * scales[1] + bias).bfloat16())


@on_cpu
@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
def test_scaled_mm_decodes_every_byte(dtype):
    every = torch.arange(256, dtype=torch.uint8).view(dtype)[:, None]
    one, scale = torch.ones(1, 1).to(dtype), torch.tensor(1.0)
    with gems.use_gems(force=True), gems.record() as calls:
        left = aten._scaled_mm(every, one, scale, scale, None, None, torch.float32)
        right = aten._scaled_mm(one, every.T, scale, scale, None, None, torch.float32)
    assert calls.handled["_scaled_mm.default"] == 2
    for result in (left, right.T):
        torch.testing.assert_close(result, every.float(), rtol=0, atol=0, equal_nan=True)


@on_cpu
def test_a_result_in_fp8_is_left_to_torch():
    a, scale = integers(4, 4, dtype=E4M3), torch.tensor(1.0)
    with gems.use_gems(force=True), gems.record() as calls:
        assert aten._scaled_mm(a, a.T, scale, scale).dtype == E4M3
    assert ("_scaled_mm.default", "result that is not fp32, fp16 or bf16") in calls.fallbacks


@on_cpu
def test_bad_arguments_get_torchs_errors():
    check_raises(torch._int_mm, int8(3, 4), int8(5, 4))
    check_raises(torch._int_mm, int8(3, 4), int8(4, 5).byte())
    check_raises(torch._int_mm, int8(3, 4), int8(4, 5), out=integers(5, 3, dtype=torch.int32).T)
    check_raises(aten._weight_int8pack_mm, make(16, 3).T, int8(5, 16), make(5))
    check_raises(aten._weight_int8pack_mm, make(3, 16), int8(5, 16), make(4))
    x, packed, _, pairs = int4_arguments(2, 64, 32, 32)
    check_raises(aten._weight_int4pack_mm_for_cpu, x, packed, 16, pairs)
    check_raises(aten._weight_int4pack_mm_for_cpu, x, packed, 32, pairs.half())
    check_raises(aten._dyn_quant_matmul_4bit, *dynamic_arguments(x.bfloat16(), 4, 32))
    a = integers(4, 4, dtype=E4M3)
    check_raises(aten._scaled_mm, a, a.T, make(4, 1), make(), None, None, torch.float32)
