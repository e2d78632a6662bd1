"""`gems.libdevice` on every target, and the formulas that stand in where a vendor lacks a function."""

from types import ModuleType

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gems.interop.triton_backend import libdevice as cpu
from gems.interop.triton_backend.compiler import CPUBackend
from gems.interop.triton_backend.install import has_fork
from gems.language import libdevice

from . import exact
from .harness import FLOATS, assert_identical, make_kernel, run
from .manual import SHIM_PART, ULP_BOUNDS, names_in
from .references import REFERENCES, worst_error

NAMES = [
    name for name, value in vars(libdevice).items() if tl.core.is_builtin(value) and "forward" not in name
]
EXACT = {1: exact.OTHERS[1] | {"isfinite": np.isfinite}, 2: exact.OTHERS[2], 3: exact.OTHERS[3]}
ARITIES = {name: arity for arity in EXACT for name in EXACT[arity]} | {
    n: r.arity for n, r in REFERENCES.items()
}
# What the triton-cpu fork's libdevice holds.
FORK_NAMES = """
    acos acosh asin asinh atan atanh cbrt ceil cos cosh erf exp exp2 expm1 floor fmod isinf isnan log log10
    log1p log2 pow rsqrt signbit sin sinh sqrt tan tanh trunc
""".split()
FORMULAS = ["atan2", "hypot", "exp10", "cbrt", "erfc", "erfcx", "erfinv", "lgamma", "tgamma"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
each_float = pytest.mark.parametrize("dtype", FLOATS.values())


@pytest.fixture
def sparse_vendor(monkeypatch):
    """Makes the CPU a vendor with no more than the fork's functions; returns a library compiled afresh."""
    vendor, library = ModuleType("sparse_libdevice"), ModuleType("shim_on_a_sparse_vendor")
    vars(vendor).update(
        {name: getattr(cpu, name) for name in set(FORK_NAMES) - {"cbrt", "isinf", "isnan", "signbit"}}
    )
    vars(library).update({name: getattr(libdevice, name) for name in NAMES})
    monkeypatch.setattr(
        CPUBackend, "get_module_map", lambda self: {"triton.language.extra.libdevice": vendor}
    )
    return library


def check_exact(dtype, **where):
    for arity, references in EXACT.items():
        names, operands = (
            [name for name in references if name in NAMES],
            exact.operands_for(dtype, arity, 100),
        )
        for name, actual in zip(names, run(names, operands, **where), strict=True):
            assert_identical(actual, exact.each(references[name], operands), operands, name)
    operands = exact.ldexp_operands(dtype)
    (actual,) = run(["ldexp"], operands, dtype, **where)
    assert_identical(actual, exact.each(exact.ldexp, operands), operands, "ldexp")


def check_error(name, dtype, bound, **where):
    ulps, point = worst_error(name, dtype, 120, lambda operands: run([name], operands, **where)[0])
    assert ulps <= bound, point


def test_the_manual_lists_every_function():
    assert names_in(SHIM_PART) - {"int1"} == set(NAMES)


@pytest.mark.quick
@each_float
def test_exact_functions(dtype):
    check_exact(dtype, library=libdevice)


@each_float
def test_exact_formulas(dtype, sparse_vendor):
    check_exact(dtype, library=sparse_vendor)


@each_float
@pytest.mark.parametrize("name", FORMULAS)
def test_approximate_formulas(name, dtype, sparse_vendor):
    is_rough = dtype is np.float64 and name in ("erfc", "lgamma", "tgamma")
    check_error(name, dtype, 32 if is_rough else 4, library=sparse_vendor)


def test_a_function_that_nobody_has_is_named(sparse_vendor):
    with pytest.raises(triton.CompilationError, match="libdevice has no j0"):
        run(["j0"], [np.float32([1])], library=sparse_vendor)


@pytest.mark.parametrize("precision", FLOATS)
@pytest.mark.parametrize("arity", [1, 2])
def test_approximate_functions_are_the_targets_own(arity, precision):
    names = [name for name in NAMES if name in ULP_BOUNDS and ARITIES[name] == arity]
    operands = exact.operands_for(FLOATS[precision], arity, 10)
    np.testing.assert_array_equal(run(names, operands, library=libdevice), run(names, operands))


@triton.jit
def with_numbers(out_ptr, x_ptr):
    x = tl.load(x_ptr + tl.arange(0, 2))
    tl.static_assert(libdevice.isnan(x).dtype == tl.int1 and libdevice.signbit(x).dtype == tl.int1)
    tl.static_assert(libdevice.exp(x.to(tl.bfloat16)).dtype == tl.float32)
    out_ptr += tl.arange(0, 2)
    tl.store(out_ptr, libdevice.div_rn(0.1, x))
    tl.store(out_ptr + 2, libdevice.copysign(x, -0.0))
    tl.store(out_ptr + 4, libdevice.pow(x, 2))
    tl.store(out_ptr + 6, libdevice.ldexp(tl.load(x_ptr), tl.arange(0, 2)))


def test_python_numbers_keep_their_digits_and_sign():
    out = torch.empty(8, dtype=torch.float64)
    with_numbers[(1,)](out, torch.tensor([1.0, 4.0], dtype=torch.float64))
    assert out.tolist() == [0.1, 0.025, -1, -4, 1, 16, 1, 2]


@pytest.mark.parametrize(
    ("target", "precision"),
    [
        pytest.param(GPUTarget("cuda", 90, 32), "fp32", id="cuda-fp32"),
        pytest.param(GPUTarget("cuda", 90, 32), "fp64", id="cuda-fp64", marks=pytest.mark.full),
        pytest.param(GPUTarget("hip", "gfx942", 64), "fp32", id="hip-fp32", marks=pytest.mark.full),
        pytest.param(GPUTarget("hip", "gfx942", 64), "fp64", id="hip-fp64"),
    ],
)
def test_every_function_compiles_for_gpus(target, precision):
    assembly = ""
    for arity in (1, 2, 3, None):
        names = [name for name in NAMES if ARITIES.get(name) == arity]
        kernel = make_kernel(names, arity or 2, libdevice)
        signature = dict.fromkeys(kernel.arg_names, f"*{precision}") | ({} if arity else {"x1_ptr": "*i32"})
        compiled = triton.compile(ASTSource(kernel, signature), target, {"enable_fp_fusion": True})
        assembly += compiled.asm["ptx" if target.backend == "cuda" else "amdgcn"]
    assert ("sqrt.rn" if target.backend == "cuda" else "v_div_fixup") in assembly


@needs_cuda
@each_float
def test_exact_functions_on_cuda(dtype):
    options = {} if torch.version.hip else {"enable_reflect_ftz": False}
    check_exact(dtype, library=libdevice, device="cuda", **options)


@pytest.mark.skipif(not has_fork(), reason="needs the triton-cpu fork")
@each_float
def test_functions_that_the_fork_lacks(dtype):
    check_exact(dtype, library=libdevice)
    check_error("atan2", dtype, 4, library=libdevice)
