"""Several GPUs and the caller's contexts, with stand-ins for `torch.cuda` and for the CUDA driver.

tests/robustness/test_cuda_features.py has the contexts of a real driver.
"""

import contextlib
import struct
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import cffi
import pytest
import torch

from gems.backends import tiles, tuned
from gems.backends.launching import PythonCall
from gems.backends.nvidia import NVIDIA, driver, launcher
from gems.backends.nvidia.launch import launch
from gems.dispatch import registration
from gems.dispatch.arguments import TensorInfo
from gems.dispatch.policy import Policy
from gems.plan.builder import Builder, active
from gems.plan.launch import workers
from gems.runtime import libraries, native

pytestmark = pytest.mark.quick

GPUS = [
    SimpleNamespace(name="NVIDIA H100 80GB HBM3", major=9, minor=0, multi_processor_count=132),
    SimpleNamespace(name="Tesla T4", major=7, minor=5, multi_processor_count=40),
]


@pytest.fixture
def nvidia(monkeypatch, tmp_path):
    """The vendor, on a machine with those two GPUs. It plans, and compiles nothing."""
    current = [0]

    @contextlib.contextmanager
    def device(chosen):
        current.append(getattr(chosen, "index", chosen))
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda *_: GPUS[current[-1]])
    (tmp_path / "tiles").mkdir()
    (tmp_path / "tiles/mine.toml").write_text(
        '[[mine]]\nonly_on = "sm_90"\nBLOCK = 256\n[[mine]]\nBLOCK = 64'
    )
    (tmp_path / "defaults.toml").write_text(
        '[[rule]]\nonly_on = "sm_75"\nserve = false\n[[rule]]\nserve = true'
    )
    idle = SimpleNamespace(uses_alignment=True, load=lambda call, _: PythonCall(print, call.values))
    return replace(NVIDIA, tables=(tmp_path, *NVIDIA.tables), launcher=lambda: idle)


@pytest.mark.parametrize("order", [(0, 1, 0), (1, 0, 1)])
def test_each_gpu_has_its_own_tiles_name_and_workers(nvidia, order):
    expected = [(256, "NVIDIA H100 80GB HBM3", 132), (64, "Tesla T4", 40)]
    for index in order:
        token = active.set(Builder(nvidia, torch.device("cuda", index)))
        with torch.cuda.device(index):
            found = tiles.look_up(nvidia, "mine", {})["BLOCK"], tuned.device_name(nvidia), workers()
        active.reset(token)
        assert found == expected[index]


@pytest.mark.parametrize("order", [(0, 1, 0), (1, 0, 1)])
def test_a_call_follows_the_rules_of_its_tensors_gpu(nvidia, order):
    # A CPU build of torch has no CUDA kernels to list.
    backend = replace(nvidia, dispatch_key="CPU")
    plain = Policy(is_forced=False, may_draw=False)
    planning = registration._planning(registration.Registration(backend, "neg.default", plain, False))
    for index in order:
        x = TensorInfo((100,), (1,), torch.float32, torch.device("cuda", index), is_aligned=True)
        assert planning.plan([x]).decline_reason == [None, "stock is faster"][index]


def test_a_kernel_too_large_for_the_gpu_says_so(nvidia, monkeypatch):
    monkeypatch.setattr(launcher.disk, "fetch", lambda *_: b'["attend", 128, 69632, 0]\ncubin')
    monkeypatch.setattr(GPUS[1], "shared_memory_per_block_optin", 65536, raising=False)
    message = "attend needs 69632 bytes of shared memory, and this GPU has 65536"
    with torch.cuda.device(1), pytest.raises(RuntimeError, match=message):
        launcher.DriverLauncher().load(Mock(), scratch=None)


PRIMARY, CALLERS, LIBRARY, KERNEL, FUNCTION, INVALID_IMAGE = 11, 12, 21, 22, 23, 200


class Cuda:
    """One thread's view of the driver: its stack of contexts."""

    def __init__(self, contexts):
        self.contexts, self.shared_bytes = list(contexts), {}

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent_v2(self, popped):
        popped[0] = self.contexts.pop()

    def cuLibraryLoadData(self, library, cubin, *options):
        library[0] = LIBRARY
        return INVALID_IMAGE * (cubin != b"cubin")

    def cuLibraryGetKernel(self, kernel, library, name):
        kernel[0] = {(LIBRARY, b"name"): KERNEL}[library, name]

    def cuKernelSetAttribute(self, attribute, value, kernel, device):
        self.shared_bytes[kernel, device] = value

    def cuKernelGetFunction(self, function, kernel):
        function[0] = {(KERNEL, PRIMARY): FUNCTION}[kernel, self.contexts[-1]]

    def cuGetErrorString(self, status, text):
        pass


@pytest.mark.parametrize("contexts", [[], [PRIMARY], [CALLERS]], ids=["none", "primary", "the caller's"])
def test_loading_keeps_the_current_context(monkeypatch, contexts):
    cuda = Cuda(contexts)
    monkeypatch.setattr(driver, "_cuda", lambda: cuda)
    monkeypatch.setattr(driver, "context_of", lambda device: PRIMARY)
    assert driver.load(b"cubin", "name", 65536, 1) == driver.Handles(FUNCTION, KERNEL)
    assert (cuda.contexts, cuda.shared_bytes) == (contexts, {(KERNEL, 1): 65536})
    with pytest.raises(RuntimeError, match=f"CUDA error: {INVALID_IMAGE}"):
        driver.load(b"damaged", "name", 0, 1)
    assert cuda.contexts == contexts


@pytest.mark.parametrize(
    ("before", "expected"),
    [(0, (FUNCTION, PRIMARY)), (PRIMARY, (FUNCTION, PRIMARY)), (CALLERS, (KERNEL, CALLERS))],
    ids=["none", "primary", "the caller's"],
)
def test_a_kernel_is_launched_in_the_current_context(before, expected):
    ffi, thread, launched = cffi.FFI(), SimpleNamespace(context=before), []

    @ffi.callback("int(int, long *)")
    def get_stream(device, stream):
        stream[0] = 70 + device
        return 0

    @ffi.callback("int(long *)")
    def get_context(context):
        context[0] = thread.context
        return 0

    @ffi.callback("int(long)")
    def set_context(context):
        thread.context = context
        return 0

    @ffi.callback("int(long, int, int, int, int, int, int, int, long, long **, long)")
    def launch_kernel(function, *rest):
        *sizes, stream, arguments, _ = rest
        launched.append(((function, thread.context), sizes, stream, arguments[0][0]))
        return 0

    functions = {
        "aoti_torch_get_current_cuda_stream": get_stream,
        "cuCtxGetCurrent": get_context,
        "cuCtxSetCurrent": set_context,
        "cuLaunchKernel": launch_kernel,
    }
    program = native.load(launch, find=lambda name: int(ffi.cast("long", functions[name])))
    block = struct.pack("=11q", *driver.Handles(FUNCTION, KERNEL), 1, PRIMARY, 2, 3, 4, 128, 512, 1, 99)
    assert libraries.packed_function(program.address(launch))(block) == 0
    assert launched == [(expected, [2, 3, 4, 128, 1, 1, 512], 71, 99)]
