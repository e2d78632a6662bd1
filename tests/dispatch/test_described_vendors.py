"""Each description finds a stand-in for its device, and registers at its key. No vendor's software runs here.

Where the device is at PrivateUse1 it holds real tensors, and the CPU's compiler stands in for the vendor's.
"""

import functools
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from triton.backends import backends as triton_backends

import gems
from gems.backends.launching import AcceleratorLauncher, CompiledLauncher
from gems.backends.others import OTHERS
from gems.backends.selection import selected_backend
from gems.interop.torch_internals import dispatch_key_for

from . import stand_in_device
from .stand_in_device import to_device, to_host

pytestmark = pytest.mark.skipif(
    torch.accelerator.current_accelerator() is not None, reason="this build of torch has a real device"
)

PACKAGES = {
    "cambricon": ("torch_mlu", "mlu"),
    "mthreads": ("torch_musa", "musa"),
    "ascend": ("torch_npu", "npu"),
    "enflame": ("torch_gcu", "gcu"),
    "sunrise": ("torch_ptpu", "ptpu"),
    "tsingmicro": ("torch_txda", "txda"),
}
CUDA_NAMES = {
    "iluvatar": "Iluvatar BI-V150",
    "metax": "MetaX C550",
    "kunlunxin": "KunlunXin P800",
    "hygon": "Hygon K100_AI",
    "thead": "PPU-ZW810E",
    "amd": "AMD Instinct MI300X",
}


def in_new_process(function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "gems.ops"])
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(function, *arguments).result()


@functools.cache
def folder_on_the_path():
    folder = tempfile.TemporaryDirectory()
    sys.path.insert(0, folder.name)
    return folder


def plug_in(vendor):
    """Leaves the signs that the vendor's software would."""
    os.environ.pop("GEMS_VENDOR", None)
    if vendor in PACKAGES:
        package, device_type = PACKAGES[vendor]
        source = f"from {stand_in_device.__name__} import add_device; add_device({device_type!r})\n"
        source += "formats = {}; get_npu_format = lambda tensor: formats.get(tensor.data_ptr(), 2)"
        Path(folder_on_the_path().name, f"{package}.py").write_text(source)
    elif vendor == "aipu":
        is_active = functools.cache(lambda: stand_in_device.add_device("aipu") or True)
        triton_backends["aipu"] = SimpleNamespace(driver=SimpleNamespace(is_active=is_active))
    elif vendor == "intel":
        vars(torch.xpu).update(vars(stand_in_device.device_module()))
    else:
        vars(torch.cuda).update(
            vars(stand_in_device.device_module()), get_device_name=lambda: CUDA_NAMES[vendor]
        )
        torch.version.hip, torch.version.cuda = (
            ("6.2", None) if vendor in ("hygon", "amd") else (None, "12.8")
        )


def compile_with_the_cpus_driver():
    AcceleratorLauncher.load = CompiledLauncher.load


def kernels_of_softmax():
    return torch._C._dispatch_dump("aten::_softmax").splitlines()


def negated(x, *, is_served, reason=None):
    with gems.use_gems(only="neg.default", force=True), gems.record() as calls:
        result = x.neg()
    assert result.device == x.device and torch.equal(to_host(result), -to_host(x))
    expected = ({"neg.default": 1}, {}) if is_served else ({}, {("neg.default", reason): 1})
    assert (calls.handled, calls.fallbacks) == expected


def find_and_register(vendor):
    plug_in(vendor)
    assert gems.vendor() is gems.Vendor[vendor.upper()]
    key = selected_backend().dispatch_key
    assert key == dispatch_key_for(gems.device().type)

    stock = kernels_of_softmax()
    with gems.use_gems():
        assert "_softmax.default" in gems.registered_ops()
        assert any(line.startswith(f"{key}:") for line in kernels_of_softmax() if line not in stock)
    assert kernels_of_softmax() == stock

    if key == "PrivateUse1":
        triton_backends.pop("aipu", None)
        compile_with_the_cpus_driver()
        negated(to_device(torch.randn(3, 50)), is_served=True)
        negated(to_device(torch.randn(3, 50).double()), is_served=False, reason="dtype float64")


@pytest.mark.parametrize("vendor", [backend.name for backend in OTHERS])
def test_the_device_is_found_and_ops_are_registered(vendor):
    in_new_process(find_and_register, vendor)


def negate_in_both_formats():
    plug_in("ascend")
    gems.vendor()
    compile_with_the_cpus_driver()
    plain, blocked = (to_device(torch.randn(3, 50)) for _ in range(2))
    sys.modules["torch_npu"].formats[blocked.data_ptr()] = 29  # FRACTAL_NZ
    negated(plain, is_served=True)
    negated(blocked, is_served=False, reason="private memory format")
    negated(plain, is_served=True)


def test_ascends_private_formats_stay_with_torch():
    in_new_process(negate_in_both_formats)


def launch_without_the_makers_triton():
    plug_in("mthreads")
    gems.vendor()
    with pytest.warns(gems.KernelWarning, match="install its maker's Triton"):
        negated(to_device(torch.randn(3, 50)), is_served=False, reason="kernel failed to compile")


def test_the_cpus_code_is_never_launched_on_a_device():
    in_new_process(launch_without_the_makers_triton)
