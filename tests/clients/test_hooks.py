"""gems' patches to Triton: doing without them, and a Triton that they do not fit."""

import os
import subprocess
import sys

import pytest
from triton import knobs
from triton.runtime import Autotuner, JITFunction

from gems.interop.triton_backend import install

pytestmark = pytest.mark.skipif(install.has_fork(), reason="the triton-cpu fork gets fewer hooks")

WITHOUT_HOOKS = """
import sys, torch, triton, triton.language.extra.libdevice
from triton.compiler import ASTSource, CompiledKernel, compiler
from triton.runtime import Autotuner, JITFunction, driver

def state():
    owners = ASTSource, CompiledKernel, compiler, Autotuner, JITFunction, type(driver), triton.language.extra
    return [dict(vars(owner)) for owner in owners], dict(triton.backends.backends), list(sys.meta_path)

x, before = torch.randn(1000), state()
import gems
with gems.use_gems(only="hypot", force=True), gems.record() as calls:
    actual = torch.hypot(x, x)
assert calls.handled["hypot.default"] == 1
torch.testing.assert_close(actual, torch.hypot(x, x))
assert state() == before
"""


def test_ops_are_compiled_and_run_without_any_hook(tmp_path):
    settings = {"GEMS_TRITON_HOOKS": "0", "GEMS_NATIVE": "0", "GEMS_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", WITHOUT_HOOKS], env=os.environ | settings, check=True)


@pytest.fixture
def applied(monkeypatch):
    """The purposes of the hooks that `install` would apply."""
    purposes = []
    hooks = [hook._replace(apply=lambda hook=hook: purposes.append(hook.purpose)) for hook in install._HOOKS]
    monkeypatch.setattr(install, "_HOOKS", hooks)
    return purposes


@pytest.mark.filterwarnings("error")
def test_a_newer_triton_that_fits_gets_no_warning(applied, monkeypatch):
    monkeypatch.setattr("triton.__version__", "9.0.0")
    install.install.__wrapped__()
    assert len(applied) == len(install._HOOKS)


@pytest.mark.parametrize("change", ["signature", "knob"])
def test_hooks_that_no_longer_fit_are_left_out_with_one_warning(change, applied, monkeypatch):
    monkeypatch.setattr("triton.__version__", "9.0.0")
    monkeypatch.delattr(Autotuner, "prune_configs")
    if change == "signature":
        monkeypatch.setattr(JITFunction, "run", lambda self, *args, launch_grid, warmup: None)
    else:
        monkeypatch.delattr(knobs, "runtime")
    with pytest.warns(RuntimeWarning, match=r"Triton 9\.0\.0.*fast CPU launches.*prune_configs") as caught:
        install.install.__wrapped__()
    assert len(caught) == 1
    assert applied == [hook.purpose for hook in install._HOOKS[:3]]
