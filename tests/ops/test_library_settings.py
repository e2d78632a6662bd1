"""Products and convolutions follow the settings that torch's libraries follow, from one call to the next.

A CPU never rounds to TF32, so these tests watch what a GPU's planner would ask of its kernels.
tests/robustness/test_cuda_features.py checks the values.
"""

import inspect

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.dispatch.entry import forget_plans
from gems.interop import torch_internals
from gems.ops.blas import matmul
from gems.ops.convolution import overloads
from tests.support import DEVICE, check, make


@pytest.fixture
def planned(monkeypatch):
    """Runs a function, and returns the precisions of the products and convolutions planned for it."""
    precisions = []
    monkeypatch.setattr(matmul, "on_cpu", lambda: False)
    monkeypatch.setattr(overloads, "on_cpu", lambda: False)
    multiply = matmul._multiply

    def spy(*arguments):
        precisions.append(inspect.signature(multiply).bind(*arguments).arguments["precision"])
        multiply(*arguments)

    monkeypatch.setattr(matmul, "_multiply", spy)
    monkeypatch.setattr(overloads, "convolve", lambda *arguments: precisions.append(arguments[-1]))

    def run(function, *arguments, **named):
        precisions.clear()
        with gems.use_gems(only=["mm", "bmm", "convolution"], force=True):
            function(*arguments, **named)
        return set(precisions)

    forget_plans()
    yield run
    forget_plans()


def test_products_use_tf32_only_where_cublas_would(planned, monkeypatch, allow_tf32_products):
    x = make(16, 16)
    assert planned(torch.mm, x, x) == {"ieee"}
    allow_tf32_products()
    assert planned(torch.mm, x, x) == {"tf32"}
    monkeypatch.setattr(torch_internals, "IS_TF32_SWITCHED_OFF", True)
    assert planned(torch.mm, x.T, x) == {"ieee"}


def test_a_plan_with_tf32_is_not_used_inside_a_linalg_op(planned, allow_tf32_products):
    allow_tf32_products()
    x = make(16, 16)
    for left in (x, x.T):
        for right in (x, x.T):
            assert planned(torch.mm, left, right) == {"tf32"}
    assert planned(torch.linalg.pinv, x) == {"ieee"}


def test_convolutions_use_tf32_only_where_torchs_library_would(planned, monkeypatch, allow_tf32_products):
    x, weight = make(1, 4, 8, 8), make(8, 4, 3, 3)
    assert planned(F.conv2d, x, weight) == {"ieee"}
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert planned(F.conv2d, x, weight) == {"tf32"}
    assert planned(F.conv2d, x, make(8, 1, 3, 3), groups=4) == {"ieee"}
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    assert planned(F.conv2d, x, weight) == {"ieee"}
    allow_tf32_products()
    assert planned(F.conv2d, x, weight) == {"tf32"}


@pytest.mark.skipif(DEVICE.type != "cpu", reason="these are a CPU's libraries")
def test_a_convolutions_layout_follows_torchs_choice_of_library(monkeypatch):
    x, weight = make(16, 4, 6, 6).contiguous(memory_format=torch.channels_last), make(8, 4, 3, 3)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    for is_enabled in (True, False):
        with torch.backends.nnpack.flags(enabled=is_enabled):
            check(F.conv2d, x, weight, served="convolution.default")


@pytest.mark.skipif(DEVICE.type != "cpu", reason="these are a CPU's libraries")
def test_which_depends_on_the_thread_count_too():
    x, weight = make(2, 64, 8, 8, 8).contiguous(memory_format=torch.channels_last_3d), make(8, 64, 1, 1, 1)
    before = torch.get_num_threads()
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            check(F.conv3d, x, weight, served="convolution.default")
    finally:
        torch.set_num_threads(before)
