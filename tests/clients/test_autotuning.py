"""Which of `triton.autotune`'s configs are timed on a CPU."""

import pytest
import torch
import triton
import triton.language as tl
from triton import Config
from triton.compiler.errors import CompilationError

from gems.interop.triton_backend import autotuning


@triton.jit
def increase(target, STEP: tl.constexpr):
    tl.static_assert(STEP > 0, "the step must be positive")
    tl.store(target, tl.load(target) + STEP)


@triton.jit
def store_stages(target, num_stages: tl.constexpr):
    tl.store(target, num_stages)


def tune(kernel, configs):
    """What each timed config stores, and then the chosen one. Each is faster than those before it."""
    target, timed = torch.zeros(1), []

    def bench(call, quantiles):
        call()
        timed.append(target.item())
        target.zero_()
        return [1 / len(timed)] * 3

    triton.autotune(configs, [], do_bench=bench)(kernel)[(1,)](target)
    return timed, target.item()


def steps(*values):
    return [Config({"STEP": step}) for step in values]


def test_configs_that_differ_in_ignored_options_are_timed_once():
    configs = [
        Config({"STEP": step, "waves_per_eu": warps}, num_warps=warps, num_stages=stages, maxnreg=64 * stages)
        for warps in (1, 4)
        for step in (1, 2)
        for stages in (2, 3)
    ]
    assert tune(increase, configs) == ([1, 2], 2)


def test_nothing_is_timed_if_one_config_is_left():
    assert tune(increase, [Config({"STEP": 2}, num_warps=warps) for warps in (1, 2)]) == ([], 2)


def test_an_option_that_the_kernel_reads_is_not_ignored():
    assert tune(store_stages, [Config({}, num_stages=stages) for stages in (2, 3)]) == ([2, 3], 3)


def test_hooks_and_types_keep_configs_apart():
    hooked = Config({"STEP": 1}, pre_hook=lambda arguments: arguments["target"].fill_(10))
    assert tune(increase, [*steps(1, 1.0), hooked]) == ([1, 1, 11], 11)


def test_a_gpu_keeps_all_its_configs(monkeypatch):
    monkeypatch.setenv("GEMS_AUTOTUNE", "first")
    monkeypatch.setattr(autotuning, "is_cpu_active", lambda: False)
    assert tune(increase, [Config({"STEP": 2}, num_warps=warps) for warps in (1, 2)]) == ([2, 2], 2)


def test_the_first_that_compiles_runs_once(monkeypatch):
    monkeypatch.setenv("GEMS_AUTOTUNE", "first")
    assert tune(increase, steps(0, 2, 1)) == ([], 2)
    with pytest.raises(CompilationError, match="must be positive"):
        tune(increase, steps(0, -1))


def test_an_unknown_choice_is_refused(monkeypatch):
    monkeypatch.setenv("GEMS_AUTOTUNE", "best")
    with pytest.raises(ValueError, match="fastest or first"):
        tune(increase, steps(1, 2))
