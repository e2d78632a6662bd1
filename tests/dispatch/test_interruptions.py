"""Forks, signal handlers and Ctrl-C that come in the middle of gems' work."""

import multiprocessing
import threading

import pytest
import torch

import gems
from gems.backends.cpu import CPU
from gems.dispatch import switch
from gems.kernel import entry, plan

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")


@pytest.fixture
def calls():
    with gems.use_gems(only=["exp", "neg"], force=True, devices="cpu"), gems.record() as calls:
        yield calls


def while_compiling(monkeypatch, function):
    """Has the next plan call `function` from inside the launcher."""
    launcher = plan.launcher_of(CPU)

    def statement(*arguments):
        monkeypatch.undo()
        function()
        return launcher.statement(*arguments)

    monkeypatch.setattr(launcher, "statement", statement)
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


def test_ctrl_c_while_registering(monkeypatch):
    monkeypatch.setattr(switch, "register_redirects", interrupt)
    with pytest.raises(KeyboardInterrupt) as traceback_kept:
        gems.enable("neg.default", force=True, devices="cpu")
    with gems.record() as calls:
        torch.ones(3).neg()
    assert traceback_kept and not calls.handled
