"""Every row of the table of instructions, with operands in every layout."""

from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl

from gems.compiler.dot_instructions import INSTRUCTIONS, available
from gems.runtime import libraries, llvm
from gems.runtime.target import NAMED_TARGETS, Target

from . import targets
from .fuzz.trial import Trial
from .sources import assert_equal, check, normal, small_integers

# An instruction set that chooses each, and the type that it multiplies.
ROWS = {
    "tdpbf16ps": ("amx", torch.bfloat16),
    "tdpbssd": ("amx", torch.int8),
    "vdpbf16ps": ("zen4", torch.bfloat16),
    "vpdpbusd": ("avx512vnni", torch.int8),
    "vex-vpdpbusd": ("avxvnni", torch.int8),
    "bfmmla": ("i8mm", torch.bfloat16),
    "smmla": ("i8mm", torch.int8),
    "sdot": ("dotprod", torch.int8),
    "fma": ("sse2", torch.bfloat16),
}


@pytest.fixture
def launch(name):
    """It also checks that a `dot` chose the instruction."""
    isa, chosen = ROWS[name][0], set()
    if why := targets.obstacle(isa):
        pytest.skip(why)

    def launch(kernel, grid, *arguments):
        lowering, passed = targets.lower(isa, kernel, grid, *arguments)
        chosen.update(
            op.attributes["instruction"] for op in lowering.function.body.walk() if op.name == "dot"
        )
        targets.run(lowering, passed, grid)

    yield launch
    assert name in chosen


def operand(*shape, dtype, seed=0):
    """Products of these are exact, and int8 takes its whole range."""
    if dtype == torch.int8:
        return torch.randint(-128, 128, shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))
    return small_integers(*shape, dtype=dtype, seed=seed)


def product(a, b):
    return (a.double() @ b.double()).to(torch.float32 if a.is_floating_point() else torch.int32)


def test_every_row_is_tested():
    assert ROWS.keys() == INSTRUCTIONS.keys()


@pytest.mark.parametrize("shape", [(32, 128, 128), "smallest", (16, 64, 16), (2, 64, 64, 32)], ids=str)
@pytest.mark.parametrize("name", ROWS)
def test_operands_in_either_orientation(name, shape, launch):
    smallest = INSTRUCTIONS[name].smallest
    *batch, m, k, n = (smallest.rows, smallest.depth, smallest.columns) if shape == "smallest" else shape
    a, b = operand(*batch, m, k, dtype=ROWS[name][1]), operand(*batch, k, n, dtype=ROWS[name][1], seed=1)
    expected = product(a, b)
    cases = {"tl.dot(a, b)": expected, "tl.dot(turned_a, turned_b, c, out_dtype=c.dtype)": 2 * expected}
    turned = {"turned_a": a.mT.contiguous().mT, "turned_b": b.mT.contiguous().mT}
    check(cases, a=a, b=b, c=expected, **turned, launch=launch)


@pytest.mark.parametrize("name", ROWS)
def test_right_operand_is_contiguous_along_the_batch(name, launch):
    a, b = operand(4, 16, 64, dtype=ROWS[name][1]), operand(64, 16, 4, dtype=ROWS[name][1]).permute(2, 0, 1)
    check({"tl.dot(a, b)": product(a, b)}, a=a, b=b, launch=launch)


@pytest.mark.parametrize("name", ROWS)
def test_random_kernels(name, launch, mode):
    for seed in range(40 if mode == "full" else 4):
        Trial(seed, str(ROWS[name][1]).removeprefix("torch.")).check(launch)


@pytest.mark.parametrize("name", ROWS)
def test_constant_accumulator(name, launch):
    a = operand(32, 64, dtype=ROWS[name][1])
    c = product(a, a.T) + 3
    total = "tl.float32" if c.is_floating_point() else "tl.int32"
    check({f"tl.dot(a, a.T, tl.full((32, 32), 3, {total}), out_dtype={total})": c}, a=a, launch=launch)


@triton.jit
def product_of_chosen_rows(a, b, out, chosen, m, k):
    """Both operands are contiguous along the inner dimension, and a negative row counts as zeros."""
    lanes, inner = tl.arange(0, 64), tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), out.dtype.element_ty)
    for done in range(0, k, 64):
        rows = tl.load(chosen + lanes)[:, None]
        places, inside = rows * 192 + done + inner, (rows >= 0) & (inner < k - done)
        left = tl.load(a + places, inside & (lanes < m)[:, None], 0)
        total = tl.dot(left, tl.load(b + places, inside, 0).T, total, out_dtype=total.dtype)
    tl.store(out + lanes[:, None] * 64 + inner, total, (lanes < m)[:, None])


@pytest.mark.parametrize("name", ROWS)
def test_operands_are_read_in_place_only_where_rows_are_even_and_unmasked(name, launch):
    a, b = (operand(64, 192, dtype=ROWS[name][1], seed=seed) for seed in (0, 1))
    even = torch.arange(64, dtype=torch.int32)
    swapped, holed = even.clone(), even.clone()
    swapped[[30, 31]], holed[31] = even[[31, 30]], -1
    cases = [(rows, 64, 192) for rows in (even, even.flip(0), even * 0, swapped, holed)]
    cases += [(even, m, k) for m, k in [(2, 128), (7, 128), (32, 160), (62, 130), (64, 0)]]
    for rows, m, k in cases:
        left, right = (each[rows, :k] * (rows >= 0)[:, None] for each in (a, b))
        expected = product(left, right.T)
        expected[m:] = 7
        out = torch.full_like(expected, 7)
        launch(product_of_chosen_rows, (1,), a, b, out, rows, m, k)
        assert_equal(out, expected)


@pytest.mark.parametrize("name", [name for name in ROWS if ROWS[name][1] == torch.int8])
def test_extremes_of_int8_do_not_saturate(name, launch):
    a = torch.tensor([-128, 127], dtype=torch.int8).repeat(8)[:, None].repeat(1, 256)
    c = torch.full((16, 16), 2**31 - 1, dtype=torch.int32)
    cases = {"tl.dot(a, tl.trans(a), c, out_dtype=tl.int32)": product(a, a.T) + c}
    check(cases, a=a, c=c, launch=launch)


@pytest.mark.parametrize("name", [name for name in ROWS if ROWS[name][1] == torch.bfloat16])
def test_bf16_and_fp8_are_summed_to_the_precision_of_fp32(name, launch):
    a, b = normal(16, 256, dtype=torch.bfloat16), normal(256, 16, dtype=torch.bfloat16, seed=1)
    a[0, 5], a[1, 6] = torch.inf, torch.nan
    c, d = a[2:3].repeat(16, 1).to(torch.float8_e4m3fn), b.to(torch.float8_e5m2)
    cases = {"tl.dot(a, b)": product(a, b), "tl.dot(c, d)": product(c, d)}
    check(cases, a=a, b=b, c=c, d=d, tolerance=2e-5, launch=launch)


@pytest.mark.parametrize("name", [name for name in ROWS if ROWS[name][1] == torch.bfloat16])
def test_subnormal_bf16_counts_as_zero_except_in_fma(name, launch):
    a, b = (torch.full((32, 32), value, dtype=torch.bfloat16) for value in (2.0**-130, 2.0**100))
    check({"tl.dot(a, b)": product(a, b) * (name == "fma")}, a=a, b=b, launch=launch)


@pytest.mark.parametrize("name", [name for name in ROWS if name != "fma"])
def test_instruction_is_in_the_assembly(name):
    """This needs no CPU that has it."""
    isa, dtype = ROWS[name]

    def compile_and_run_here(kernel, grid, *arguments):
        lowering, _ = targets.lower(isa, kernel, grid, *arguments)
        assert name.removeprefix("vex-") in llvm.assembly(lowering.llvm_ir, lowering.target)
        kernel[grid](*arguments)

    a = operand(64, 64, dtype=dtype)
    check({"tl.dot(a, a)": product(a, a)}, a=a, launch=compile_and_run_here)


def test_intel_does_not_use_vdpbf16ps():
    amd = NAMED_TARGETS["zen4"]
    intel = Target(amd.triple, "cooperlake", tuple(name for name in amd.features if name != "+sse4a"))
    assert [each.name for each in available(amd)] == ["vdpbf16ps", "vpdpbusd"]
    assert [each.name for each in available(intel)] == ["vpdpbusd"]


def chosen_on(isa, monkeypatch):
    """On a host of which LLVM reports the features of this instruction set."""
    monkeypatch.setattr(llvm.binding, "get_process_triple", lambda: NAMED_TARGETS[isa].triple)
    features = SimpleNamespace(flatten=lambda: ",".join(NAMED_TARGETS[isa].features))
    monkeypatch.setattr(llvm.binding, "get_host_cpu_features", lambda: features)
    monkeypatch.delenv("GEMS_CPU_ISA", raising=False)
    return [each.name for each in available(llvm.host_target.__wrapped__())]


@pytest.mark.parametrize("is_granted", [True, False])
def test_amx_needs_the_systems_permission(monkeypatch, is_granted):
    monkeypatch.setattr(libraries, "request_amx", lambda: is_granted)
    assert chosen_on("amx", monkeypatch) == ["tdpbf16ps", "tdpbssd"] * is_granted + ["vpdpbusd"]


ASIMD, ASIMDDP, I8MM, BF16 = 1 << 1, 1 << 20, 1 << 64 + 13, 1 << 64 + 14


def arm_host(monkeypatch, cpu, capabilities):
    monkeypatch.setattr(llvm.binding, "get_process_triple", lambda: NAMED_TARGETS["neon"].triple)
    monkeypatch.setattr(llvm.binding, "get_host_cpu_name", lambda: cpu)
    monkeypatch.setattr(libraries, "hardware_capabilities", lambda: capabilities)
    monkeypatch.delenv("GEMS_CPU_ISA", raising=False)
    return llvm.host_target.__wrapped__()


@pytest.mark.parametrize(
    ("capabilities", "names"),
    [(0, []), (ASIMDDP, ["sdot"]), (ASIMDDP | I8MM | BF16, ["bfmmla", "smmla", "sdot"])],
)
def test_arms_instructions_are_those_that_linux_allows(capabilities, names, monkeypatch):
    host = arm_host(monkeypatch, "neoverse-v1", ASIMD | capabilities)
    assert [each.name for each in available(host)] == names


@pytest.mark.parametrize("capabilities", [ASIMD, 2**128 - 1], ids=["SVE is off", "SVE is on"])
@pytest.mark.parametrize("cpu", ["neoverse-v1", "neoverse-v2", "neoverse-n2", "a64fx", "cortex-x4"])
def test_an_arm_cpus_name_brings_in_no_sve(cpu, capabilities, monkeypatch):
    """NEON cannot multiply 64-bit lanes, so LLVM takes SVE's instruction where it may."""
    source = """
    define <2 x i64> @product(<2 x i64> %a, <2 x i64> %b) {
        %c = mul <2 x i64> %a, %b
        ret <2 x i64> %c
    }"""
    host = arm_host(monkeypatch, cpu, capabilities)
    assert "z0.d" in llvm.assembly(source, Target(host.triple, cpu, ()))
    assert "z0.d" not in llvm.assembly(source, host)
