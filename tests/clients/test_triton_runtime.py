"""Triton's own launch machinery, on CPU tensors."""

import dataclasses
import importlib

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import gems  # noqa: F401

from .kernels import add, covering, tuned_add

cpu_libdevice = importlib.import_module("triton.language.extra.cpu.libdevice")


@pytest.mark.quick
def test_autotune_times_every_config_and_restores_its_operand():
    kernel, x, y = tuned_add(restore_value=["out_ptr"]), torch.randn(1000), torch.randn(1000)
    expected = x + y
    kernel[covering(1000)](x, y, x, 1000)
    assert torch.equal(x, expected)
    assert [0 < timing[0] < float("inf") for timing in kernel.configs_timings.values()] == [True, True]


def test_heuristics():
    kernel = triton.heuristics({"BLOCK": lambda arguments: triton.next_power_of_2(arguments["n"])})(add)
    x, out = torch.randn(50), torch.zeros(50)
    kernel[(1,)](x, x, out, 50)
    assert torch.equal(out, x + x)


def test_do_bench_reads_the_clock_around_each_call(monkeypatch):
    calls = []
    monkeypatch.setattr("time.perf_counter", lambda: 0.002 * len(calls))
    assert triton.testing.do_bench(lambda: calls.append(1), warmup=4, rep=10) == pytest.approx(2)


def test_a_warmed_up_kernel_launches_directly():
    x, out = torch.randn(50), torch.zeros(50)
    compiled = add.warmup(torch.float32, torch.float32, torch.float32, 50, BLOCK=64, grid=(1,))
    compiled[(1, 1, 1)](x, x, out, 50, 64)
    assert torch.equal(out, x + x)


def test_gpu_options_are_accepted_and_a_misspelt_one_is_not():
    x, out = torch.randn(50), torch.zeros(50)
    add[(1,)](x, x, out, 50, BLOCK=64, num_warps=8, maxnreg=64, enable_reflect_ftz=False, waves_per_eu=2)
    assert torch.equal(out, x + x)
    with pytest.raises(KeyError, match="num_wraps"):
        add[(1,)](x, x, out, 50, BLOCK=64, num_wraps=8)


def test_views_of_one_tensor_are_loaded_before_they_are_stored():
    x = torch.arange(65.0)
    add[(1,)](x, torch.ones(64), x[1:], 64, BLOCK=64)
    assert x.tolist() == list(range(65))
    add[(1,)](x, x, x[1:], 64, BLOCK=64)
    assert x.tolist() == [0, *range(0, 128, 2)]


def test_a_tensor_elsewhere_is_refused():
    x = torch.zeros(50)
    with pytest.raises(ValueError, match=r"add is being launched on the CPU.*meta"):
        add[(1,)](x, x.to("meta"), x, 50, BLOCK=64)


@triton.jit
def store_arguments(pointers, absent, flag, huge, fraction):
    tl.static_assert(absent is None)
    tl.store(pointers[0], huge + flag)
    tl.store(pointers[1], fraction)


def test_every_kind_of_argument():
    whole, bits = torch.zeros(1, dtype=torch.uint64), torch.zeros(1, dtype=torch.int32)
    store_arguments[(1,)]((whole, triton.reinterpret(bits, tl.float32)), None, True, 2**63 + 5, 0.25)
    assert (whole.item(), bits.view(torch.float32).item()) == (2**63 + 6, 0.25)


@triton.jit
def double_tiles(source, out):
    corner = [tl.program_id(0) * 8, tl.program_id(1) * 16]
    out.store(corner, 2 * source.load(corner))


@pytest.mark.parametrize("padding", ["zero", "nan"])
def test_host_side_descriptors(padding):
    source, out = torch.randn(11, 32)[:, :20], torch.full((16, 32), 7.0)
    double_tiles[(2, 2)](
        TensorDescriptor.from_tensor(source, [8, 16], padding),
        TensorDescriptor.from_tensor(out[:13], [8, 16]),
    )
    expected = torch.full((16, 32), 0.0 if padding == "zero" else torch.nan)
    expected[:11, :20], expected[13:] = 2 * source, 7
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_every_option_of_a_gpu_is_accepted(vendor):
    module = importlib.import_module(f"triton.backends.{vendor}.compiler")
    options = module.CUDAOptions if vendor == "nvidia" else module.HIPOptions
    defaults = {field.name: field.default for field in dataclasses.fields(options)}
    x, out = torch.randn(50), torch.zeros(50)
    add[(1,)](x, x, out, 50, BLOCK=64, **defaults)
    assert torch.equal(out, x + x)


@pytest.mark.parametrize("num_warps", [1, 32])
def test_occupancy_arithmetic_leaves_a_program_for_each_thread(num_warps):
    driver = triton.runtime.driver.active
    device = driver.utils.get_device_properties(driver.get_current_device())
    x = torch.zeros(50)
    compiled = add[(1,)](x, x, x, 50, BLOCK=64, num_warps=num_warps)
    assert (compiled.metadata.num_warps, compiled.n_spills) == (num_warps, 0)
    assert device["max_num_regs"] // (compiled.n_regs * device["warpSize"] * num_warps) >= 1
    assert device["max_shared_mem"] // compiled.metadata.shared >= 1
    assert device["multiprocessor_count"] == torch.get_num_threads()


@triton.jit
def angles(data):
    at = data + tl.arange(0, 8)
    tl.store(at, cpu_libdevice.asin(tl.load(at)) + tl.extra.cpu.libdevice.atan(tl.load(at)))


def test_libdevice_goes_by_the_back_ends_name():
    backend = triton.runtime.driver.active.get_current_target().backend
    assert importlib.import_module(f"triton.language.extra.{backend}.libdevice") is cpu_libdevice
    data = torch.linspace(-1, 1, 8)
    expected = data.asin() + data.atan()
    angles[(1,)](data)
    torch.testing.assert_close(data, expected)
