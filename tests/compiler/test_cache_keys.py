"""Compiled code depends on nothing that its key leaves out."""

import importlib
import re
import sys
from functools import partial
from pathlib import Path
from types import FunctionType

import pytest
import torch
import torch.nn.functional as F
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import ConstexprFunction

import gems
from gems.backends.cpu import CPU
from gems.compiler import pipeline
from gems.dispatch.entry import forget_plans
from gems.interop.triton_backend import direct
from gems.plan.builder import launcher_of
from gems.runtime import sources
from gems.runtime.locks import compiling

from .sources import jit


def own(files):
    return {Path(file) for file in files if Path(file).is_relative_to(sources.PACKAGE)}


def files_behind(function):
    """Its own, and those of the functions that it wraps or names."""
    seen, pending = set(), [function]
    while pending:
        if isinstance(each := pending.pop(), FunctionType) and each not in seen:
            seen.add(each)
            pending += [cell.cell_contents for cell in each.__closure__ or ()]
            if own([each.__code__.co_filename]):
                pending += [each.__globals__.get(name) for name in each.__code__.co_names]
    return own(each.__code__.co_filename for each in seen)


def test_every_builtin_is_in_the_key():
    paths = [
        path.relative_to(sources.PACKAGE.parent).with_suffix("") for path in sources.PACKAGE.rglob("*.py")
    ]
    # A vendor's overrides can be imported only with that vendor's torch.
    names = [".".join(path.parts) for path in paths if not {"overrides", "__main__"}.intersection(path.parts)]
    modules = [importlib.import_module(name.removesuffix(".__init__")) for name in names]
    files = set()
    for value in (value for module in modules for value in vars(module).values()):
        if isinstance(value, ConstexprFunction):
            files |= files_behind(value.fn)
        elif isinstance(value, FunctionType) and getattr(value, "__triton_builtin__", False):
            files |= files_behind(value)
    assert sources.PACKAGE / "debug/kernel_printing.py" in files
    assert files - set(sources.front_end_files()) == set()


def test_all_that_runs_while_compiling_is_in_the_key(monkeypatch, tmp_path):
    ran = {"make_ttir": set(), "Lowering": set()}

    def watch(module, name):
        function = getattr(module, name)

        def watched(*arguments):
            sys.setprofile(lambda frame, event, _: ran[name].add(frame.f_code.co_filename))
            try:
                return function(*arguments)
            finally:
                sys.setprofile(None)

        monkeypatch.setattr(module, name, watched)

    watch(direct, "make_ttir"), watch(pipeline, "Lowering")
    monkeypatch.setenv("GEMS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(launcher_of(CPU), "kernels", {})
    forget_plans()
    x = torch.ones(1, 2, 8, 16)
    with gems.use_gems(force=True, devices="cpu"):
        F.gelu(x), F.layer_norm(x, (16,)), torch.randn(8), F.scaled_dot_product_attention(x, x, x)
    forget_plans()

    front_end, compiler = set(sources.front_end_files()), set(pipeline.compiler_files())
    assert sources.PACKAGE / "ops/pointwise/gelu.py" in own(ran["make_ttir"])
    # A GPU's key holds only the front end. `runtime` takes the lock, and adds nothing to the IR.
    assert {file for file in own(ran["make_ttir"]) - front_end if file.parent.name != "runtime"} == set()
    assert own(ran["Lowering"]) - compiler == set()


def test_the_fingerprint_follows_the_front_end(monkeypatch):
    monkeypatch.setattr(sources, "front_end_digest", lambda: "edited")
    assert pipeline.fingerprint.__wrapped__() != pipeline.fingerprint()


@pytest.fixture
def flushing(monkeypatch, tmp_path):
    """Subnormals are flushed, and the caches are empty."""
    monkeypatch.setenv("GEMS_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    assert torch.set_flush_denormal(True)
    yield
    torch.set_flush_denormal(False)


def test_compiling_suspends_flushing(flushing):
    smallest_normal = sys.float_info.min
    with compiling():
        assert smallest_normal / 2 > 0
    with pytest.raises(KeyError), compiling():
        raise KeyError
    assert smallest_normal / 2 == 0


def through_triton(kernel, out):
    kernel[(1,)](out)
    return lambda: kernel[(1,)](out)


def as_gems_compiles_its_ops(kernel, out):
    source = ASTSource(kernel, {"out": "*fp64"})
    return partial(direct.compile_kernel(source, source.hash()).launch, (1, 1, 1), [out.data_ptr()])


SUBNORMALS = {
    "tl.full((), 2.0**-140, tl.float32)": 2.0**-140,
    "tl.full((), 2.0**-1000 * 2.0**-60, tl.float64)": 2.0**-1060,
    "tl.exp2(tl.full((), -1060, tl.float64))": 2.0**-1060,
    "tl.sqrt(tl.full((), 2.0**-1060, tl.float64))": 2.0**-530,
}


def storing(expression):
    return jit(f"@triton.jit\ndef kernel(out):\n    tl.store(out, {expression})\n")


@pytest.mark.parametrize("compile_", [through_triton, as_gems_compiles_its_ops])
@pytest.mark.parametrize("expression", SUBNORMALS)
def test_a_kernel_compiled_while_flushing_keeps_its_subnormals(flushing, expression, compile_):
    out = torch.ones(1, dtype=torch.float64)
    launch = compile_(storing(expression), out)
    torch.set_flush_denormal(False)
    launch()
    assert out.item() == SUBNORMALS[expression]


def test_so_does_a_kernel_for_a_gpu(flushing):
    source = ASTSource(storing("tl.full((), 2.0**-1000 * 2.0**-60, tl.float64)"), {"out": "*fp64"})
    ptx = triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": True}).asm["ptx"]
    assert re.search(rf"mov\.b64\s+%rd\d+, {1 << (1074 - 1060)};", ptx)
