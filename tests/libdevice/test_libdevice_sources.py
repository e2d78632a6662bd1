"""SLEEF comes from torch, else from the system; else libm serves, with one warning."""

import ctypes.util
import math
import warnings

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from gems.compiler import loading, sleef
from gems.compiler.pipeline import Lowering
from gems.interop.triton_backend.direct import make_ttir
from gems.runtime import libraries, llvm, threads

from .harness import run


@triton.jit
def tangent(x_ptr):
    pointers = x_ptr + tl.arange(0, 16)
    tl.store(pointers, libdevice.tan(libdevice.atan2(tl.load(pointers), 1.0)))


def run_tangent():
    """Past the caches, which assume one source for the life of a process. Returns the symbols called."""
    binary = Lowering(make_ttir(ASTSource(tangent, {"x_ptr": "*fp32"})), llvm.host_target()).binary()
    x = torch.linspace(-2, 2, 16)
    loading.Kernel(binary).launch((1, 1, 1), [x.data_ptr()])
    np.testing.assert_allclose(x, torch.linspace(-2, 2, 16), rtol=1e-6)
    return binary.imports


@pytest.fixture
def hide_torchs_sleef(monkeypatch):
    """Returns the library that it hides."""
    threads.entry_point()  # The threads still come from torch.
    path = libraries.torch_library_path()
    monkeypatch.setattr(libraries, "torch_library_path", lambda: None)
    sleef.source.cache_clear()
    yield path
    sleef.source.cache_clear()


def test_torch_comes_first():
    assert sleef.source().name == "torch"
    assert all(symbol.startswith("Sleef_") for symbol in run_tangent())


def test_the_system_comes_next(hide_torchs_sleef, monkeypatch):
    path = ctypes.util.find_library("sleef") or hide_torchs_sleef
    monkeypatch.setattr(ctypes.util, "find_library", {"sleef": path}.get)
    assert sleef.source().name == "system"
    assert all(symbol.startswith("Sleef_") for symbol in run_tangent())


@pytest.mark.parametrize("found", [None, "libm.so.6", "no-such-library.so"])
def test_libm_serves_with_one_warning(found, hide_torchs_sleef, monkeypatch):
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: found)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert run_tangent() == run_tangent() == ["atan2f", "tanf"]
    assert sum("no SLEEF" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("x", [np.float32(4.07e36), np.float64(2.558e305)])
def test_lgamma_is_finite_beyond_sleefs_domain(x):
    np.testing.assert_allclose(run(["lgamma"], [np.array([x])]), math.lgamma(x), rtol=1e-6)
