"""What only a CUDA device has. test_torch_features.py captures a layer, and mixes CPU and CUDA."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.interop.torch_internals import keep_busy
from tests.support import DEVICE, FLOATS, check, make

pytestmark = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs CUDA")
nvidia_only = pytest.mark.skipif(gems.vendor() != gems.Vendor.NVIDIA, reason="that vendor's own code")


def test_a_kernel_queues_behind_the_current_streams_work():
    x, stream = torch.zeros(1000, device=DEVICE), torch.cuda.Stream()
    with gems.use_gems(only="exp", force=True), gems.record() as calls:
        x.exp(), x.clone().fill_(1)  # Loading a kernel would wait for the device.
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            keep_busy(torch.cuda, 200_000_000)
            y = x.fill_(1).exp()
    torch.cuda.synchronize()
    assert calls.handled["exp.default"] == 2
    torch.testing.assert_close(y, x.exp())


def test_a_new_thread_launches_on_cached_memory():
    x = make(1000)
    with gems.use_gems(force=True), gems.record() as calls, ThreadPoolExecutor(1) as pool:
        x.neg()
        y = pool.submit(x.neg).result()
    assert calls.handled["neg.default"] == 2 and torch.equal(y, -x)


def run_in_a_context_of_ones_own():
    cuda, own, current = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    x, weight = make(256, 512, dtype=torch.float16, low=-1, high=1), make(512, 512, dtype=torch.float16) / 99
    expected = [x.neg().cpu(), x.abs().cpu(), (x @ weight).cpu()]
    with gems.use_gems(only=["neg", "abs", "mm"], force=True), gems.record() as calls:
        x.neg()  # This kernel is loaded before the context exists, and the others while it is current.
        torch.cuda.synchronize()
        assert cuda.cuCtxCreate_v2(ctypes.byref(own), 0, torch.cuda.current_device()) == 0
        inside = [x.neg(), x.abs(), x @ weight]
        assert cuda.cuCtxGetCurrent(ctypes.byref(current)) == 0 and current.value == own.value
        assert cuda.cuCtxSynchronize() == cuda.cuCtxPopCurrent_v2(ctypes.byref(current)) == 0
        afterwards = [x.neg(), x.abs(), x @ weight]
    assert [calls.handled[f"{name}.default"] for name in ("neg", "abs", "mm")] == [3, 2, 2]
    for results in (inside, afterwards):
        torch.testing.assert_close([each.cpu() for each in results], expected, rtol=2e-3, atol=2e-3)


@nvidia_only
def test_the_callers_context_stays_current():
    """In a process of its own, since torch's caches would outlive the context."""
    program = f"from {__name__} import *; run_in_a_context_of_ones_own()"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize(
    ("draw", "served"),
    [
        (torch.randn_like, "normal_.default"),
        (lambda x: F.dropout(x, 0.5), "native_dropout.default"),
        (lambda x: torch.bernoulli(x, 0.5), "bernoulli_.float"),
    ],
)
def test_a_graph_draws_anew_and_heeds_the_seed(draw, served):
    x, graph = make(1000, low=1), torch.cuda.CUDAGraph()
    with gems.use_gems(force=True), gems.record() as calls:
        draw(x)
        with torch.cuda.graph(graph):
            result = draw(x)
    assert calls.handled[served] == 2

    def two_replays():
        torch.manual_seed(3)
        return torch.stack([graph.replay() or result.clone() for _ in range(2)])

    draws = two_replays()
    assert not torch.equal(*draws) and torch.equal(draws, two_replays())


def test_convolutions_round_to_tf32_only_when_allowed(monkeypatch):
    x = torch.full((2, 32, 8, 8), 1 + 2**-20, device=DEVICE)
    identity = torch.eye(32, device=DEVICE).view(32, 32, 1, 1)
    with gems.use_gems(force=True), gems.record() as calls:
        exact = F.conv2d(x, identity)
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
        rounded = F.conv2d(x, identity)
    assert calls.handled["convolution.default"] == 2
    assert torch.equal(exact, x) and (rounded == 1).all()


def test_convolutions_that_torch_keeps_from_cudnn_ignore_its_flag(monkeypatch):
    x = torch.full((2, 32, 8, 8), 1 + 2**-20, device=DEVICE)
    identity, copies = torch.eye(32, device=DEVICE).view(32, 32, 1, 1), torch.ones(64, 1, 1, 1, device=DEVICE)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    with gems.use_gems(force=True), gems.record() as calls:
        depthwise = F.conv2d(x, copies, groups=32)
        monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
        without_cudnn = F.conv2d(x, identity)
    assert calls.handled["convolution.default"] == 2
    assert torch.equal(without_cudnn, x) and (depthwise == 1 + 2**-20).all()


def test_linalg_multiplies_exactly_even_if_tf32_is_allowed(allow_tf32_products):
    x = make(128, 128, low=-0.1, high=0.1)
    expected = torch.linalg.matrix_exp(x.double()).float()
    allow_tf32_products()
    with gems.use_gems(only=["mm", "bmm"], force=True), gems.record() as calls:
        actual = torch.linalg.matrix_exp(x)
    assert calls.handled
    torch.testing.assert_close(actual, expected)


@pytest.mark.filterwarnings("ignore")
def test_inductor_around_enabled_code():
    def function(x, weight):
        return torch.compiler.disable(torch.cumsum)((x @ weight).softmax(-1), -1).tanh()

    x, weight = make(16, 32, low=-1, high=1), make(32, 32, low=-1, high=1)
    with gems.use_gems(force=True), gems.record() as calls:
        actual = torch.compile(function)(x, weight)
    assert calls.handled["cumsum.default"] and calls.handled["mm.out"]
    torch.testing.assert_close(actual, function(x, weight))


@nvidia_only
@pytest.mark.parametrize("dtype", FLOATS)
def test_rms_norm(dtype):
    served = ["_fused_rms_norm.default", "_fused_rms_norm_backward.default"]
    check(F.rms_norm, make(70, 3000, dtype=dtype), [3000], make(3000, dtype=dtype), served=served, grad=True)
    check(F.rms_norm, make(5, 4, 6, dtype=dtype, low=0, high=1e-3), [4, 6], served=served, grad=True)


@nvidia_only
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_cudnns_batch_norm(dtype, layout):
    x = make(6, 32, 14, 9, dtype=dtype).contiguous(memory_format=layout).requires_grad_()
    weight, bias = (make(32, low=-1, high=1).requires_grad_() for _ in range(2))
    running = make(32), make(32, low=1)
    passes = ["cudnn_batch_norm.default", "cudnn_batch_norm_backward.default"]
    check(F.batch_norm, x, *running, weight, bias, True, served=passes, grad=True)
    check(F.batch_norm, x, *running, weight, bias, False, served=passes[0], grad=True)

    def gradient():
        return torch.autograd.grad(F.batch_norm(x, None, None, weight, bias, True).sin().sum(), x)

    for name in passes:  # The other pass is cuDNN's.
        with gems.use_gems(only=name, force=True), gems.record() as calls:
            actual = gradient()
        assert calls.handled == {name: 1}
        torch.testing.assert_close(actual, gradient(), rtol=0, atol=50 * torch.finfo(dtype).eps)
