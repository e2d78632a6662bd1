"""gems beside a GPU's driver and beside the triton-cpu fork."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
from triton.backends import Backend, backends
from triton.runtime import JITFunction, driver

from gems.interop.triton_backend import install, routing
from gems.interop.triton_backend.driver import CPUDriver

from .kernels import add, covering, tuned_add

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
needs_fork = pytest.mark.skipif(not install.has_fork(), reason="needs the triton-cpu fork")
without_fork = pytest.mark.skipif(install.has_fork(), reason="the triton-cpu fork is installed")


class ReachedTheGPU(Exception):
    pass


class MockGPUDriver:
    @staticmethod
    def is_active():
        return True

    def __getattr__(self, name):
        raise ReachedTheGPU(name)


@pytest.fixture
def mock_gpu(monkeypatch):
    if install.has_fork():
        pytest.skip("the triton-cpu fork chooses its own driver")
    gpu = MockGPUDriver()
    monkeypatch.setattr(driver, "_default", gpu)
    monkeypatch.setattr(driver, "_active", gpu)
    return gpu


def check_add(kernel, device, **meta):
    x, out = torch.randn(1000, device=device), torch.zeros(1000, device=device)
    compiled = kernel[covering(1000)](x, x, out, 1000, **meta)
    assert torch.equal(out, x + x)
    return compiled.metadata.target.backend


@without_fork
def test_the_cpu_driver_yields_to_any_other(monkeypatch):
    monkeypatch.setitem(backends, "mock", Backend(object, MockGPUDriver))
    assert not CPUDriver.is_active()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_cpu_tensors_never_reach_the_gpu(mock_gpu):
    assert check_add(triton.jit(add.fn), "cpu", BLOCK=64) == "cpu"
    gc.collect()  # Unloading the kernel must not reach it either.
    assert driver.active is mock_gpu


def test_tuning_for_the_cpu_is_kept_apart(mock_gpu):
    kernel = tuned_add()
    assert check_add(kernel, "cpu") == "cpu"
    assert (len(kernel.cache), len(kernel.cpu_cache)) == (0, 1)


@pytest.mark.parametrize("devices", [["meta"] * 3, ["cpu", "meta", "cpu"]])
@pytest.mark.parametrize("after_inductor", [False, True])
def test_other_tensors_still_reach_the_gpu(devices, after_inductor, mock_gpu):
    if after_inductor:
        driver.set_active(CPUDriver())
    with pytest.raises(ReachedTheGPU):
        add[(1,)](*(torch.zeros(4, device=device) for device in devices), 4, BLOCK=64)


def test_pinned_tensors_still_reach_the_gpu(mock_gpu, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda self: True)
    with pytest.raises(ReachedTheGPU):
        check_add(add, "cpu", BLOCK=64)


def test_other_threads_keep_their_driver(mock_gpu):
    with routing.using(routing.CPU_DRIVER), ThreadPoolExecutor(1) as pool:
        assert driver.active is routing.CPU_DRIVER
        assert pool.submit(lambda: driver.active).result() is mock_gpu


@needs_cuda
@without_fork
def test_cuda_and_cpu_in_one_process():
    gpu, tuned = driver.active.get_current_target().backend, tuned_add()
    assert gpu != "cpu"
    for device, backend in [("cuda", gpu), ("cpu", "cpu")] * 2:
        assert check_add(add, device, BLOCK=64) == check_add(tuned, device) == backend
    pinned = torch.ones(64).pin_memory()
    assert add[(1,)](pinned, pinned, pinned, 64, BLOCK=64).metadata.target.backend == gpu
    torch.cuda.synchronize()
    assert pinned.tolist() == [2] * 64


def test_importing_gems_is_light_and_chooses_no_driver():
    script = """
import sys, gems, triton
assert triton.runtime.driver._active is None
print([name for name in ("llvmlite", "cffi", "torch._inductor", "torch._dynamo") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_a_fork_is_left_intact(monkeypatch):
    fork, run = Backend(object, MockGPUDriver), JITFunction.run
    monkeypatch.setitem(backends, "cpu", fork)
    install.install.__wrapped__()
    assert (backends["cpu"], JITFunction.run) == (fork, run)
    monkeypatch.delenv("GEMS_CPU_COMPILER", raising=False)
    assert install.cpu_compiler() == "gems"
    monkeypatch.setenv("GEMS_CPU_COMPILER", "Triton-CPU")
    assert install.cpu_compiler() == "triton-cpu"


def test_an_unknown_compiler_is_refused(monkeypatch):
    monkeypatch.setenv("GEMS_CPU_COMPILER", "gcc")
    with pytest.raises(ValueError, match="choose from gems, triton-cpu"):
        install.cpu_compiler()


@without_fork
def test_an_absent_fork_is_refused(monkeypatch):
    monkeypatch.setenv("GEMS_CPU_COMPILER", "triton-cpu")
    with pytest.raises(RuntimeError, match="not that fork"):
        install.cpu_compiler()


@needs_fork
def test_ops_run_through_the_fork(monkeypatch):
    script = """
import gems, torch
from gems.compiler import runtime
runtime.Kernel.__init__ = None  # gems' own compiler must load nothing.
x, y = torch.randn(2, 1000)
with gems.use_gems(force=True), gems.record() as calls:
    actual = torch.atan2(x, y)
assert calls.handled["atan2.default"] == 1
torch.testing.assert_close(actual, torch.atan2(x, y))
"""
    monkeypatch.setenv("GEMS_CPU_COMPILER", "triton-cpu")
    subprocess.run([sys.executable, "-c", script], check=True)
