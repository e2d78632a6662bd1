"""Triton's own cache holds users' CPU kernels, and gems' kernels on vendors without a launcher of gems'."""

import json

import pytest
import torch
import triton

import gems
from gems.backends.cpu import CPU
from gems.backends.launching import CompiledLauncher
from gems.dispatch import entry
from gems.interop.triton_backend import install, triton_cache
from gems.plan import builder
from tests.clients.kernels import add

pytestmark = pytest.mark.skipif(install.has_fork(), reason="the triton-cpu fork has its own binaries")

DAMAGE = {
    "another kernel": ("*.mlir", lambda data: data.replace(b"arith.addf", b"arith.mulf")),
    "truncated kernel": ("*.mlir", lambda data: data[: len(data) // 2]),
    "truncated metadata": ("[!_]*.json", lambda data: data[:20]),
    "garbled source": ("*.source", lambda data: b"\xff" + data),
    "truncated list": ("__grp__*", lambda data: data[:20]),
    "garbled list": ("__grp__*", lambda data: json.dumps([1]).encode()),
}


@pytest.fixture
def folder(tmp_path):
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(tmp_path)
        yield tmp_path


def users_kernel():
    x, out = torch.full((4,), 3.0), torch.empty(4)
    triton.jit(add.fn)[(1,)](x, x, out, 4, BLOCK=4)
    return out.tolist()


def spoil(folder, pattern, change):
    [path] = folder.glob(f"*/{pattern}")
    assert change(path.read_bytes()) != path.read_bytes()
    path.write_bytes(change(path.read_bytes()))


def written(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*")}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_users_kernel_is_compiled_again_once(folder, damage):
    users_kernel()
    spoil(folder, *DAMAGE[damage])
    assert users_kernel() == [6] * 4
    mended = written(folder)
    assert users_kernel() == [6] * 4 and written(folder) == mended


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton's active driver is the GPU's here")
def test_so_is_an_op_on_any_device(folder, monkeypatch):
    def op():
        monkeypatch.setattr(builder.launcher_of(CPU), "load", CompiledLauncher().load)
        entry.forget_plans()
        with gems.use_gems(only="add", force=True), gems.record() as calls:
            result = x + x
        entry.forget_plans()
        assert calls.handled["add.Tensor"] == 1
        return result.tolist()

    x = torch.full((4,), 3.0)
    monkeypatch.setattr(triton_cache, "is_cpu_active", lambda: False)
    op()
    spoil(folder, *DAMAGE["another kernel"])
    assert op() == [6] * 4


def test_a_cache_for_binaries_alone_is_refused_clearly(folder):
    with triton.knobs.compilation.scope(), pytest.raises(RuntimeError, match="TRITON_STORE_BINARY_ONLY"):
        triton.knobs.compilation.store_binary_only = True
        users_kernel()
