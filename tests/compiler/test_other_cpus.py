"""The same kernels for each instruction set: run where this machine can, and always compiled."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch
import triton
import triton.language as tl

from gems.runtime import llvm

from . import targets
from .fuzz.trial import try_seed
from .sources import assert_equal, check, normal, small_integers


def pointwise(launch):
    x = normal(64) * 3
    names = "exp log sin erf sqrt floor".split()
    cases = {f"tl.{name}(x)": getattr(torch, name)(x) for name in names}
    cases |= {"tl.exp(x.to(tl.float64))": x.double().exp(), "x.to(tl.int32) // 3": (x / 3).int()}
    cases |= {"x.to(tl.float16) * 3": x.half() * 3, "x.to(tl.bfloat16) * 3": x.bfloat16() * 3}
    check(cases, x=x, launch=launch, tolerance=1e-6)


def reduction_and_scan(launch):
    x = small_integers(16, 64)
    cases = {"tl.sum(x, 0)": x.sum(0), "tl.max(x, 1)": x.amax(1), "tl.argmin(x, 1)": x.argmin(1)}
    check(cases | {"tl.cumsum(x, 1)": x.cumsum(1), "tl.trans(x)": x.T}, x=x, launch=launch)


def dot(launch):
    a, b = small_integers(16, 32), small_integers(128, 32).T
    cases = {"tl.dot(a, b)": a @ b, "tl.dot(a.to(tl.int8), b.to(tl.int8))": (a @ b).int()}
    check(cases, a=a, b=b, launch=launch)


@triton.jit
def tally(x, total, counts, n):
    offsets = tl.program_id(0) * 64 + tl.arange(0, 64)
    block = tl.load(x + offsets, offsets < n, 0)
    tl.atomic_add(total, tl.sum(block))
    tl.atomic_add(counts + 4 + block.to(tl.int32), 1, offsets < n)


def atomics(launch):
    x, total, counts = small_integers(300), torch.zeros(()), torch.zeros(9, dtype=torch.int64)
    launch(tally, (5,), x, total, counts, 300)
    assert_equal(total, x.sum())
    assert_equal(counts, (x + 4).long().bincount())


SPREAD = [pointwise, reduction_and_scan, dot, atomics]
RANDOM = [pytest.param(partial(try_seed, seed), id=f"seed {seed}") for seed in range(6)]


@pytest.mark.parametrize("case", SPREAD + RANDOM)
@pytest.mark.parametrize("isa", ["sse2", "avx2", "avx512", "neon"])
def test_runs(isa, case):
    if why := targets.obstacle(isa):
        pytest.skip(why)
    case(targets.launcher(isa))


@pytest.mark.parametrize("case", SPREAD)
def test_avx512_compiles_to_wide_vectors(case):
    def compile_and_run_here(kernel, grid, *arguments):
        lowering, _ = targets.lower("avx512", kernel, grid, *arguments)
        assert "zmm" in llvm.assembly(lowering.llvm_ir, lowering.target)
        kernel[grid](*arguments)

    case(compile_and_run_here)


def test_variable_narrows_the_instruction_set():
    if why := targets.obstacle("sse2"):
        pytest.skip(why)
    script = (
        f"from {__name__} import *; from {__package__}.sources import launch\n"
        "pointwise(launch); atomics(launch); print(llvm.host_target().instruction_set)"
    )
    environment = os.environ | {"GEMS_CPU_ISA": "sse2", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "sse2\n"


def test_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("GEMS_CPU_ISA", "mmx")
    with pytest.raises(ValueError, match="GEMS_CPU_ISA='mmx' is not an instruction set of this CPU"):
        llvm.host_target.__wrapped__()
