"""What the native entry does beyond giving the right results, which the conformance suite shows."""

import contextlib
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.backends.selection import selected_backend
from gems.dispatch import entry
from gems.dispatch.native import availability
from gems.interop import torch_internals
from gems.tools.cli import main
from tests.clients.kernels import add
from tests.support import DEVICE, check, make


@pytest.fixture(autouse=True)
def native_entry(monkeypatch):
    monkeypatch.delenv("GEMS_NATIVE", raising=False)


@contextlib.contextmanager
def python_calls():
    """The functions of gems that Python enters on this thread."""
    names = []

    def profile(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith((*gems.__path__, "<gems")):
            names.append(frame.f_code.co_name)

    sys.setprofile(profile)
    try:
        yield names
    finally:
        sys.setprofile(None)


def test_this_torch_passes_its_trial():
    assert availability.why_not_native(selected_backend()) is None


SERVED = {
    "add.Tensor": lambda x: torch.add(x, 2.5, alpha=3),
    "mul_.Tensor": lambda x: x.mul_(x),
    "add.out": lambda x: torch.add(x, x, out=x.new_empty(0)),
    "sum.dim_IntList": lambda x: x.sum([0], True),
    "mm.default": lambda x: x @ x.T,
    "cat.default": lambda x: torch.cat([x, x]),
    "gelu.default": lambda x: F.gelu(x, approximate="tanh"),
    "max.dim": lambda x: x.max(1),
    "frexp.Tensor": lambda x: x.frexp(),
    "full.default": lambda x: torch.full((3,), 2, device=DEVICE),
    "masked_fill_.Tensor": lambda x: x.masked_fill_(x > 0, torch.tensor(2.0)),
    "uniform_.default": lambda x: x.uniform_(generator=torch.Generator(DEVICE)),
    "_foreach_add_.Scalar": lambda x: torch._foreach_add_(list(x), 1),
}


@pytest.mark.quick
@pytest.mark.parametrize("name", SERVED)
def test_python_runs_only_to_make_a_plan(name):
    x = make(12, 8)
    entry.forget_plans()
    with gems.use_gems(force=True), gems.record() as calls:
        with python_calls() as first:
            SERVED[name](x)
        with python_calls() as second:
            SERVED[name](x)
    assert "make_plan" in first and second == []
    assert calls.handled[name] == 2


@pytest.mark.quick
def test_nor_does_it_run_for_a_declined_call():
    x = make(4).to(torch.complex64)
    with gems.use_gems(force=True), gems.record() as calls:
        x * x
        with python_calls() as names:
            x * x, x[2:] * x[2:]
    assert names == [] and calls.fallbacks == {("mul.Tensor", "dtype complex64"): 3}


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=["served", "declined"])
def test_a_call_ends_while_another_thread_holds_the_gil(dtype):
    # TorchScript runs without the GIL, so the product starts only once this thread has taken that.
    multiply = torch.jit.CompilationUnit("""
        def f(may_start: Tensor, x: Tensor, out: Tensor):
            while not bool(may_start):
                pass
            torch.mm(x, x, out=out)
    """).f
    may_start, x, out = torch.zeros(1), torch.ones(8, 8, dtype=dtype), torch.zeros(8, 8, dtype=dtype)
    # torch takes the GIL when only Python's reference to a tensor is left. A view holds another.
    _views = may_start[:], x[:], out[:]
    # Unlike torch's own accessors, these never release the GIL.
    flag, product = may_start.numpy(), out.numpy()
    thread, interval = threading.Thread(target=multiply, args=(may_start, x, out)), sys.getswitchinterval()
    with gems.use_gems("mm.out", force=True, devices="cpu"):
        torch.mm(x, x, out=torch.empty_like(out))
        with gems.record() as calls:
            sys.setswitchinterval(1000)
            try:
                thread.start()
                flag[0], deadline = 1, time.monotonic() + 60
                while not product[-1, -1] and time.monotonic() < deadline:
                    pass
                seen = product[-1, -1]
            finally:
                sys.setswitchinterval(interval)
            thread.join()
    assert seen == 8
    assert (calls.fallbacks if dtype.is_complex else calls.handled).total() == 1


def test_a_plan_with_a_host_call_runs_in_python():
    assert check(torch.nonzero, make(9, dtype=torch.bool), served="nonzero.default").shape[1] == 1
    check(torch._foreach_sqrt, [make(3, low=1), make(5, low=1)], served="_foreach_sqrt.default")
    check(F.celu, make(9), 0.5, served="celu.default")


def test_a_boxed_caller_finds_the_rest_of_its_stack_unchanged():
    """TorchScript's interpreter keeps values of its own under an op's arguments."""
    function = torch.jit.CompilationUnit("""
        def f(x: Tensor):
            return [x + 1, x.frexp()[0], x.max(0)[0] * (x - 1)]
    """).f
    check(function, make(5), served=["add.Scalar", "frexp.Tensor", "max.dim"])


def test_a_copy_on_write_tensor_stays_one():
    x = make(5)
    lazy = torch_internals.lazy_clone(x)
    with gems.use_gems(force=True):
        doubled = lazy * 2
        assert torch._C._is_cow_tensor(lazy)
        lazy.mul_(2)
    assert torch.equal(lazy, doubled) and torch.equal(x * 2, doubled)


def test_a_view_into_freed_storage_is_declined():
    x = make(8)
    view = x[4:]
    with gems.use_gems(force=True), gems.record() as calls:
        view @ view
        x.untyped_storage().resize_(0)
        with contextlib.suppress(RuntimeError), torch.library._scoped_library("aten", "IMPL") as below:
            # Stock's own kernel would crash, so a harmless one takes its place.
            gems.disable()
            below.impl(
                "dot", lambda a, b: torch.zeros(()), selected_backend().dispatch_key, allow_override=True
            )
            with gems.use_gems("dot", force=True):
                view @ view
    assert calls.fallbacks == {("dot.default", "freed storage"): 1}


def test_lists_too_long_for_a_signature_go_to_torch():
    pieces = [make(1, 1, 1, 1, 1)] * 12_000
    with gems.use_gems(force=True), gems.record() as calls:
        assert len(torch.cat(pieces)) == 12_000
    assert calls.fallbacks == {("cat.default", "no room for a plan"): 1}


def test_threads_plan_and_run_while_plans_are_dropped(monkeypatch):
    monkeypatch.setattr("gems.dispatch.native.entry._MOST_PLANS", 3)
    memory, done = make(64, 64, dtype=torch.int32), threading.Event()
    expected = (memory * 3).sum(1)

    def work(seed):
        for turn in range(150):
            rows = 1 + (seed * 7 + turn) % 64
            assert torch.equal((memory[:rows] * 3).sum(1), expected[:rows])

    def forget():
        while not done.wait(0.02):
            entry.forget_plans()

    with gems.use_gems(["mul", "sum"], force=True), gems.record() as calls, ThreadPoolExecutor(5) as pool:
        pool.submit(forget)
        try:
            list(pool.map(work, range(4)))
        finally:
            done.set()
    assert calls.handled == {"mul.Tensor": 600, "sum.dim_IntList": 600}


def test_what_stock_calls_under_the_generators_lock_never_needs_the_gil():
    """Another thread may hold the GIL and wait for that lock."""
    concentration, integers = torch.ones(3, 5), torch.ones(3, dtype=torch.int64)
    entry.forget_plans()
    with gems.use_gems(force=True, devices="cpu"), gems.record() as calls:
        with python_calls() as names:
            sample = torch._sample_dirichlet(concentration)
        with pytest.raises(RuntimeError):
            torch._sample_dirichlet(integers)
        assert names == [] and not calls.handled
        assert sample.sum(1).tolist() == pytest.approx([1] * 3) and calls.handled


def test_the_profiler_shows_launches(either_entry):
    x = torch.ones(64)
    with gems.use_gems(force=True, devices="cpu"):
        x.exp()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            x.exp()
            for _ in range(2):  # A repeated launch takes a shortcut.
                add[(1,)](x, x, torch.empty(64), 64, BLOCK=64)
    events = [(event.name, event.cpu_parent and event.cpu_parent.name) for event in profile.events()]
    assert ("_elementwise", "aten::exp") in events and events.count(("add", None)) == 2


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        return torch.Tensor._make_subclass(cls, inner)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return super().__torch_dispatch__(function, types, args, kwargs)


def test_torchs_own_python_overrides_outlive_gems(either_entry):
    registry = pytest.importorskip("torch._native.registry")
    x, key = make(5), selected_backend().dispatch_key
    stock = torch.library.get_kernel("aten::sinc", key)
    registry._install_aten_override("sinc", key, lambda keyset, x: stock.call_boxed(keyset, x))
    try:
        expected = Wrapper(x).sinc()
        with gems.use_gems("sinc.default", force=True), gems.record() as calls:
            torch.testing.assert_close(Wrapper(x).sinc(), expected)
            x.sinc()
        assert calls.handled["sinc.default"] == (either_entry == "native")
        torch.testing.assert_close(Wrapper(x).sinc(), expected)
    finally:
        registry._destroy_aten_override("sinc", key)


@pytest.fixture
def trial(monkeypatch, tmp_path):
    """Puts a program in the trial's place. Returns a function that counts its runs."""
    availability._verdict.cache_clear()
    monkeypatch.setenv("GEMS_CACHE_DIR", str(tmp_path))
    log = tmp_path / "runs"

    def replace(source):
        logged = f"open({str(log)!r}, 'a').write('.'); print('started', flush=True); {source}"
        monkeypatch.setattr(availability, "TRIAL", [sys.executable, "-c", logged])
        return lambda: len(log.read_text())

    yield replace
    availability._verdict.cache_clear()


def entry_in_info(capsys):
    main(["info", "--json"])
    return json.loads(capsys.readouterr().out)["entry"]


@pytest.mark.parametrize(
    ("source", "explanation", "runs"),
    [
        ("import ctypes; ctypes.string_at(8)", "it crashed with SIGSEGV", 1),
        ("raise SystemExit('a string: 3, not 4')", "a string: 3, not 4", 1),
        ("import os; os.kill(os.getpid(), 9)", "could not be held", 2),  # That says nothing about torch.
    ],
)
def test_a_failed_trial_leaves_the_python_entry(trial, capsys, source, explanation, runs):
    count = trial(source)
    with python_calls() as names:
        check(torch.neg, make(5), served="neg.default")
    assert "entry" in names
    availability._verdict.cache_clear()  # As in a new process.
    assert explanation in entry_in_info(capsys) and count() == runs


def test_the_switch(monkeypatch, capsys):
    assert entry_in_info(capsys) == "native"
    monkeypatch.setenv("GEMS_NATIVE", "0")
    assert entry_in_info(capsys) == "Python, because GEMS_NATIVE is 0"
    monkeypatch.setenv("GEMS_NATIVE", "never")
    with pytest.raises(ValueError, match="GEMS_NATIVE is 'never'"):
        gems.enable()
