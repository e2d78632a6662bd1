"""A repeated launch skips Triton's launcher, and must notice whatever that would have noticed."""

import gc
import weakref

import pytest
import torch
import triton
import triton.language as tl
from triton import knobs

from gems.interop.triton_backend.launcher import CPULauncher
from gems.runtime.errors import KernelAssertionError

from .kernels import add

OFFSET = tl.constexpr(0)


@triton.jit
def fill(out_ptr, value, step=2, SCALE: tl.constexpr = 1):
    tl.device_assert(step != 13, "unlucky")
    tl.store(out_ptr + tl.program_id(0), value * SCALE + step * tl.program_id(0) + OFFSET)


@pytest.fixture
def out():
    """With the kernel's simplest launch made twice already."""
    out = torch.zeros(3, dtype=torch.float64)
    fill.device_caches.clear()
    for _ in range(2):
        fill[(3,)](out, 5)
    return out.zero_()


@pytest.mark.quick
def test_a_repeat_skips_the_launcher_and_reads_its_arguments_afresh(out, monkeypatch):
    monkeypatch.delattr(CPULauncher, "__call__")
    fill[(3,)](out, 7)
    assert out.tolist() == [7, 9, 11]


def test_each_kind_of_value_gets_its_own_kernel(out):
    for value in [1, 5, 0, -(2**31), 2**31, -(2**40), 2**63, 0.5, True, False] * 3:
        fill[(1,)](out, value)
        assert out[0] == float(value)
    for dtype in [torch.int8, torch.float32] * 3:
        fill[(3,)](narrow := out.to(dtype), 5)
        assert narrow.tolist() == [5, 7, 9]


def test_keywords_defaults_and_constexprs(out):
    for _ in range(3):
        for scale in (2, 3):
            fill[(3,)](out, 5, SCALE=scale, step=4)
            assert out.tolist() == [5 * scale + k for k in (0, 4, 8)]
        fill[(3,)](step=5, value=4, out_ptr=out)
        assert out.tolist() == [4, 9, 14]
        fill[lambda meta: (meta["step"] * meta["SCALE"],)](out, 0)
        assert out.tolist() == [0, 2, 14]


def test_the_grid_may_change(out):
    for grid, expected in [
        ((1,), 5),
        ((1,), 5),
        ((0,), 0),
        ((0,), 0),
        ([2], 12),
        ((3, 0), 0),
        ((3, 2, 1), 21),
    ]:
        fill[grid](out.zero_(), 5)
        assert out.sum() == expected


def test_arguments_may_begin_to_overlap():
    x, zeros = torch.arange(65.0), torch.zeros(64)
    for _ in range(3):
        add[(1,)](x, zeros, torch.empty(64), 64, BLOCK=64)
    add[(1,)](x, zeros, x[1:], 64, BLOCK=64)
    assert x.tolist() == [0, *range(64)]


def test_a_failed_assertion_is_raised(out):
    for _ in range(3):
        fill[(3,)](out, 5, 2, debug=True)
    with pytest.raises(KernelAssertionError, match="unlucky"):
        fill[(3,)](out, 5, 13, debug=True)


def test_bad_calls_get_the_usual_errors(out, monkeypatch):
    with pytest.raises(TypeError, match="value"):
        fill[(3,)](out)
    with pytest.raises(ValueError, match="meta"):
        fill[(3,)](out.to("meta"), 5)
    monkeypatch.setitem(globals(), "OFFSET", tl.constexpr(1))
    with pytest.raises(RuntimeError, match="OFFSET has changed"):
        fill[(3,)](out, 5)


def test_hooks_added_later_are_called(out, monkeypatch):
    seen = []
    with monkeypatch.context() as patch:
        patch.setattr(
            knobs.runtime.launch_enter_hook, "calls", [lambda data: seen.append(data.get()["name"])]
        )
        fill[(3,)](out, 5)
    monkeypatch.setattr(fill, "pre_run_hooks", [lambda *args, **kwargs: seen.append(args[1])])
    fill[(3,)](out, 5)
    assert seen == ["fill", 5]


def test_clearing_tritons_cache_drops_the_shortcuts(out):
    before = fill[(3,)](out, 5)
    fill.device_caches.clear()
    assert fill[(3,)](out, 5) is not before


def test_a_shortcut_keeps_no_tensor_alive():
    x = torch.zeros(64, dtype=torch.int16)
    add[(1,)](x, x, x, 64, BLOCK=64)
    gc.collect()
    reference = weakref.ref(x)
    del x
    assert reference() is None
