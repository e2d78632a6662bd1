"""Every overload in wanted.txt is registered, or is composite and does all its work in gems' kernels."""

from pathlib import Path

import pytest
import torch

import gems
from gems.backends.selection import selected_backend
from gems.dispatch.catalogue import operators_of
from gems.tools.coverage import measure

from .calls import overload, stem
from .cases import cases_for
from .outcome import run
from .replay import replay

WANTED = [line for line in Path(__file__).with_name("wanted.txt").read_text().splitlines() if line[0] != "#"]
LEFT_TO_TORCH = {"_fft_c2r", "_fft_r2c"}
CUDA_ONLY = {"_conv_depthwise2d", "_flash_attention_forward"}
CPU_ONLY = {
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
}
CALLS_TRIED = 3
# A planner that sends a table to a GPU, or reads a size from it, does so with torch's copy.
TRANSFER = "_to_copy.default: tensors on several devices"


def _unregistered():
    elsewhere = CUDA_ONLY if gems.device().type == "cpu" else CPU_ONLY
    names = (name for name in WANTED if name not in operators_of(selected_backend()) and overload(name))
    return [name for name in names if stem(name) not in LEFT_TO_TORCH | elsewhere]


@pytest.mark.quick
def test_at_least_800_overloads_are_registered():
    with gems.use_gems(force=True):
        assert len(gems.registered_ops()) >= 800


def _is_ordinary(case):
    tensors = case.call.tensors
    is_complex = any(
        isinstance(value, torch.dtype) and value.is_complex for value in case.call.kwargs.values()
    )
    is_plain = case.kind in ("opinfo", "written") and all(tensor.numel() for tensor in tensors)
    is_here = torch.device(case.call.kwargs.get("device") or gems.device()).type == gems.device().type
    return is_plain and is_here and not is_complex and not run(case.call.copy()).error


@pytest.mark.parametrize("name", _unregistered())
def test_composite_runs_on_gems(name):
    cases = [case for case in cases_for(name, "quick") if _is_ordinary(case)][-CALLS_TRIED:]
    if not cases:
        pytest.fail("not registered, and there is no sample to show what it calls", pytrace=False)
    for case in cases:
        call = case.call.copy()
        with gems.use_gems(force=True), measure() as coverage:
            call.run()
        if left := sorted((name, reason) for name, reason in coverage.stock if reason != TRANSFER):
            pytest.fail(f"{call} left to stock: {left}", pytrace=False)
    for case, problem in replay(name, cases).failures:
        pytest.fail(f"{case.call}: {problem}", pytrace=False)
