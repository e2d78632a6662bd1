import inspect
import re
import runpy

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

import gems
from gems.backends.cpu import CPU
from gems.compiler.checking import launch
from gems.dispatch.entry import forget_plans
from gems.interop.triton_backend.direct import compile_kernel
from gems.plan.builder import launcher_of
from gems.runtime.errors import KernelAssertionError, KernelBoundsError, KernelRaceError

from .fuzz.trial import try_seed
from .sources import assert_equal, jit, normal


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("GEMS_CHECK", "1")


def kernel_of(*lines):
    head = [
        "@triton.jit(debug=True)",
        "def kernel(x, y, n):",
        "pid, lanes = tl.program_id(0), tl.arange(0, 64)",
    ]
    return jit("\n".join(head[:2]) + "".join(f"\n    {line}" for line in [head[2], *lines]) + "\n")


def copy(source, target, n):
    offsets = tl.program_id(0) * 64 + tl.arange(0, 64)
    block = tl.load(source + offsets, offsets < n)
    tl.store(target + offsets, block, offsets < n)


@pytest.mark.quick
def test_error_names_line_program_argument_and_offset():
    kernel, source, target = triton.jit(copy), normal(150), torch.zeros(151)
    kernel[(3,)](source, target, 150)
    assert_equal(target[:150], source)
    with pytest.raises(KernelBoundsError) as error:
        kernel[(3,)](source, target, 151)
    assert str(error.value) == (
        f"{__file__}:{inspect.getsourcelines(copy)[1] + 2}: load at offset 150 of `source`, "
        "in program (2, 0, 0) of copy, is outside its storage, which holds offsets 0 to 149"
    )


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("tl.store(x + pid * 64 + lanes, 1)", "store at offset 100 of `x`, in program (1, 0, 0)"),
        ("tl.store(y + pid * 64 + lanes, tl.load(x + lanes - 1))", "load at offset -1 of `x`"),
        ("tl.store(x + lanes * 3, 1, lanes != 34)", "store at offset 105 of `x`"),
        ("tl.store(x + tl.load(y + lanes).to(tl.int32) + 1000, 1)", "store at offset 1000 of `x`"),
        ("tl.store(y + pid, tl.load(x + n))", "load at offset 100 of `x`"),
        ("tl.atomic_add(x + lanes + 37, 1)", "atomic at offset 100 of `x`"),
        ("tl.store(x + lanes[:, None] + tl.arange(0, 4)[None, :] * 64, 1)", "store at offset 100 of `x`"),
        ("tl.store((x if pid else y) + 100 + pid, 1)", "store at offset 101 of `x`, in program (1, 0, 0)"),
    ],
)
def test_access_outside_the_storage(line, fault):
    memory = torch.zeros(2000)
    x = torch.from_numpy(memory.numpy()[500:600])  # A storage of its own, with visible surroundings.
    with pytest.raises(KernelBoundsError, match=re.escape(fault)):
        kernel_of(line)[(2,)](x, torch.zeros(128), 100)
    assert not memory[:500].any() and not memory[600:].any()


def test_view_may_reach_all_of_its_storage():
    kernel, x = kernel_of("tl.store(y + lanes, tl.load(x + lanes + n))"), normal(100)
    kernel[(1,)](x[10:20], y := torch.zeros(64), -10)
    assert_equal(y, x[:64])
    with pytest.raises(KernelBoundsError, match=r"offset -11 of `x`.* holds offsets -10 to 89"):
        kernel[(1,)](x[10:20], y, -11)
    with pytest.raises(KernelBoundsError, match="is empty"):
        kernel[(1,)](torch.zeros(0), y, 0)


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        (["tl.store(x + pid * 63 + lanes, pid)"], "store at offset 63 of `x`.* the store of program .0, 0"),
        (["tl.store(x + lanes, (lanes == 41) * pid)"], "store at offset 41 of `x`, in program .1, 0, 0"),
        (
            ["tl.store(x + lanes * 2, (lanes == 41) * (pid // 2))"],
            "82 of .* repeated store of program .1",
        ),
        (["tl.store(x, 1)", "tl.store(x, 2, pid == 2)"], "in program .2.* the store of an earlier program"),
        (["tl.store(x, 0)", "tl.atomic_add(x, pid)"], "atomic .* the store of an earlier program"),
        (["tl.store(x, tl.load(x) + 1)"], "load at offset 0 of `x`, in program .1, 0, 0.* the store of"),
        (
            ["tl.store(x + pid * 64 + lanes, tl.load(x + pid * 64 + lanes + 1))"],
            "store at offset 64 of `x`.* the load of program .0",
        ),
        (
            ["tl.store(y + pid, tl.load(x))", "tl.store(x, 1, pid == 2)"],
            "program .2.* the load of program .0",
        ),
        (
            ["tl.store(x, 0, pid == 0)", "tl.atomic_add(x, 1)"],
            "atomic at offset 0 .* the store of program .0",
        ),
        (["tl.atomic_add(y, 1)", "tl.store(x + lanes * 2 + pid, pid)"], "offset 2 of `x`, in program .2"),
    ],
)
def test_race(lines, fault):
    with pytest.raises(KernelRaceError, match=fault):
        kernel_of(*lines)[(3,)](torch.zeros(256), torch.zeros(4), 0)


def test_race_through_two_views_of_one_storage():
    kernel, x = triton.jit(copy), torch.zeros(129)
    kernel[(2,)](x, x, 128)
    with pytest.raises(KernelRaceError, match="load at offset 64 of `source`"):
        kernel[(2,)](x, x[1:], 128)


@pytest.mark.parametrize(
    ("lines", "total"),
    [
        (["tl.atomic_add(x + lanes, 1)"], 192),
        (["tl.store(x + pid * 64 + lanes, 1)", "tl.store(x + pid * 64, tl.load(x + pid * 64 + 5) + 1)"], 195),
        (["tl.store(x.to(tl.pointer_type(tl.int8)) + pid, 1)"], 0x010101),
        (
            [
                "while tl.atomic_cas(y, 0, 1) == 1: pass",
                "tl.store(x, tl.load(x) + 1)",
                "tl.atomic_xchg(y, 0)",
            ],
            3,
        ),
        (["tl.store(x + lanes, lanes)", "tl.store(x + 64 + pid, tl.load(x + 5))"], 2016 + 15),
        (["tl.store(x + lanes * 3, lanes, lanes >= 60 - pid)", "tl.store(x + 1, 7)"], 363 + 7),
    ],
    ids=["atomics", "own elements", "bytes of one word", "lock", "equal runs", "equal elements"],
)
def test_no_race(lines, total):
    kernel = kernel_of(*lines)
    for _ in range(2):  # The second launch must not meet the first one's marks.
        kernel[(3,)](x := torch.zeros(256, dtype=torch.int32), torch.zeros(1, dtype=torch.int32), 0)
        assert x.sum() == total


def test_equal_stores_are_a_race_on_request(monkeypatch):
    for names in ("all", "equal-stores"):
        monkeypatch.setenv("GEMS_CHECK", names)
        with pytest.raises(KernelRaceError, match=r"the store of program .0"):
            kernel_of("tl.store(x + lanes, 1)")[(2,)](torch.zeros(64), None, 0)


def test_bounds_alone(monkeypatch):
    monkeypatch.setenv("GEMS_CHECK", "bounds")
    kernel, x = kernel_of("tl.store(x + n, tl.load(x + n) + 1)"), torch.zeros(4)
    kernel[(3,)](x, x, 3)
    assert x[3] == 3
    with pytest.raises(KernelBoundsError):
        kernel[(3,)](x, x, 4)


def test_an_unknown_check_is_an_error(monkeypatch):
    monkeypatch.setenv("GEMS_CHECK", "bounds,rices")
    with pytest.raises(ValueError, match="GEMS_CHECK names 'rices'"):
        kernel_of("tl.store(x, 1)")[(1,)](torch.zeros(1), None, 0)


def test_stamps_start_again_when_they_run_out():
    kernel, x = kernel_of("tl.store(x + pid * n + lanes, pid)"), torch.zeros(256)
    kernel[(3,)](x, x, 64)
    launch._shadows.stamp = (1 << 31) - 16
    for _ in range(2):
        kernel[(3,)](x, x, 64)
        with pytest.raises(KernelRaceError):
            kernel[(3,)](x, x, 60)


def test_device_assert_is_still_reported():
    with pytest.raises(KernelAssertionError, match="too small"):
        kernel_of("tl.device_assert(tl.load(x) > 0, 'too small')")[(1,)](torch.zeros(1), None, 0)


@pytest.mark.parametrize("seed", range(25))
def test_correct_kernels_pass_unchanged(seed):
    try_seed(seed)


def test_a_copy_of_a_cached_kernel_names_its_own_file(tmp_path):
    x, y = normal(70), torch.zeros(60)
    for path in (tmp_path / "original.py", tmp_path / "moved.py"):
        path.write_text(f"import triton.language as tl\n{inspect.getsource(copy)}")
        kernel = triton.jit(runpy.run_path(str(path))["copy"])
        with pytest.raises(KernelBoundsError, match=path.name):
            kernel[(2,)](x, y, 70)
        source = ASTSource(kernel, {"source": "*fp32", "target": "*fp32", "n": "i32"})
        direct = compile_kernel(source, source.hash())
        with pytest.raises(KernelBoundsError, match=path.name):
            direct.launch_checked((2, 1, 1), [x.data_ptr(), y.data_ptr(), 70], [x, y, None])


def test_gems_own_ops_are_checked_too(either_entry, monkeypatch, request):
    monkeypatch.setattr(launcher_of(CPU), "kernels", {})
    forget_plans()
    request.addfinalizer(forget_plans)
    x = torch.ones(100)
    with gems.use_gems("neg.default", force=True, devices="cpu"), gems.record() as calls:
        assert x.neg().tolist() == [-1] * 100
        x.untyped_storage().resize_(60 * x.itemsize)
        with pytest.raises(KernelBoundsError, match="load at offset 60"):
            x.neg()
    assert calls.handled == {"neg.default": 1}


def test_direct_launch_and_no_code_when_off(monkeypatch):
    source = ASTSource(triton.jit(copy), {"source": "*fp32", "target": "*fp32", "n": "i32"})
    kernel, x, y = compile_kernel(source, source.hash()), normal(70), torch.zeros(60)
    assert kernel.is_checked
    with pytest.raises(KernelBoundsError, match="store at offset 60 of `target`"):
        kernel.launch_checked((2, 1, 1), [x.data_ptr(), y.data_ptr(), 70], [x, y, None])
    monkeypatch.setenv("GEMS_CHECK", "0")
    kernel = compile_kernel(source, source.hash())
    assert not kernel.is_checked and not kernel.binary.imports and not kernel.binary.faults
