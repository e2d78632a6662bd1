"""Forks, signal handlers and Ctrl-C that come in the middle of gems' work."""

import gc
import multiprocessing
import signal
import threading

import pytest
import torch
import triton
from triton.language.semantic import TritonSemantic

import gems
from gems.backends.cpu import CPU
from gems.compiler import passes
from gems.dispatch import entry
from gems.plan import builder
from gems.runtime import cache, llvm, native
from gems.templates import elementwise
from tests.clients.kernels import add

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")


@pytest.fixture
def calls(either_entry):
    with gems.use_gems(only=["exp", "neg"], force=True, devices="cpu"), gems.record() as calls:
        yield calls


def while_compiling(monkeypatch, function):
    """Has the next plan call `function` from inside the launcher."""
    launcher = builder.launcher_of(CPU)

    def load(*arguments):
        monkeypatch.undo()
        function()
        return launcher.load(*arguments)

    monkeypatch.setattr(launcher, "load", load)
    entry.forget_plans()


def finishes_in_a_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    return status == 0


def test_a_fork_after_a_threaded_launch(calls):
    x = torch.ones(30_000)
    x.exp()
    assert finishes_in_a_fork(x.exp)
    assert x.exp()[-1] == pytest.approx(torch.e) and calls.handled["exp.default"] == 2


def test_a_fork_while_another_thread_compiles(calls, monkeypatch):
    x, inside = torch.ones(3), threading.Event()
    while_compiling(monkeypatch, lambda: (inside.set(), threading.Event().wait(0.3)))
    thread = threading.Thread(target=x.exp)
    thread.start()
    assert inside.wait(60) and finishes_in_a_fork(x.neg)
    thread.join()


def test_an_op_in_a_signal_handler_does_not_enter_the_compiler_again(calls, monkeypatch):
    x = torch.ones(3)
    while_compiling(monkeypatch, x.neg)
    x.exp(), x.neg()
    assert calls.fallbacks == {("neg.default", "called from a signal handler or a finaliser"): 1}
    assert calls.handled == {"exp.default": 1, "neg.default": 1}


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_ctrl_c_while_compiling(calls, monkeypatch):
    x = torch.ones(3)
    while_compiling(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        x.neg()
    assert x.neg().tolist() == [-1] * 3 and calls.handled == {"neg.default": 1}


class Deadline(Exception):
    pass


def raise_from_a_signal_handler(error):
    def handler(*arguments):
        raise error

    before = signal.signal(signal.SIGUSR1, handler)
    try:
        signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)


def recurse():
    recurse()


# Each is called when a plan is made for a kernel that is not loaded. The second runs inside Triton's front
# end, which wraps what is raised, and the third where an `OSError` means that the cache is unusable.
@pytest.mark.parametrize("place", [(elementwise, "_arrange"), (TritonSemantic, "arange"), (cache, "_is_own")])
@pytest.mark.parametrize("error", [TimeoutError, Deadline, RecursionError])
def test_an_exception_that_is_not_ours_passes_and_leaves_no_mark(calls, monkeypatch, tmp_path, place, error):
    x = torch.ones(3)
    x.neg()
    monkeypatch.setenv("GEMS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(builder.launcher_of(CPU), "kernels", {})
    entry.forget_plans()
    disturb = recurse if error is RecursionError else lambda: raise_from_a_signal_handler(error)
    with monkeypatch.context() as patched, pytest.raises(error):
        patched.setattr(*place, lambda *_, **__: disturb())
        x.neg()
    assert x.neg().tolist() == [-1] * 3
    assert (calls.handled, calls.fallbacks) == ({"neg.default": 2}, {})


def test_ctrl_c_while_registering(monkeypatch, either_entry):
    def interrupted(function):
        return lambda *args, **kwargs: interrupt(function(*args, **kwargs))

    if either_entry == "python":
        monkeypatch.setattr(torch.library.Library, "impl", interrupted(torch.library.Library.impl))
    else:
        gems.enable("neg.default", force=True, devices="cpu"), gems.disable()
        find = native.Program.function
        monkeypatch.setattr(
            native.Program,
            "function",
            lambda self, each: (
                interrupted(find(self, each)) if each.__name__ == "register" else find(self, each)
            ),
        )
    with pytest.raises(KeyboardInterrupt) as traceback_kept:
        gems.enable("neg.default", force=True, devices="cpu")
    with gems.record() as calls:
        torch.ones(3).neg()
    assert traceback_kept and not calls.handled


def test_a_fork_while_another_thread_compiles_a_users_kernel(monkeypatch, tmp_path):
    monkeypatch.setenv("GEMS_CACHE_DIR", str(tmp_path))
    x, inside, optimise = torch.ones(4), threading.Event(), passes.optimise

    def launch():
        triton.jit(add.fn)[(1,)](x, x, torch.empty(4), 4, BLOCK=4)

    def slowly(*arguments):
        inside.set(), threading.Event().wait(0.3)
        return optimise(*arguments)

    monkeypatch.setattr(passes, "optimise", slowly)
    thread = threading.Thread(target=launch)
    thread.start()
    assert inside.wait(60) and finishes_in_a_fork(launch)
    thread.join()


def test_a_failure_inside_llvm_frees_nothing_twice():
    """A traceback that is part of a cycle would leave LLVM's objects to the garbage collector."""
    unverifiable = "define i32 @f() {\n%x = add i32 %x, 1\nret i32 %x\n}"
    for _ in range(20):
        with pytest.raises(RuntimeError, match="reference their own value") as raised:
            llvm.object_code(unverifiable, llvm.host_target())
        raised.value.cycle = raised.value
    gc.collect()
