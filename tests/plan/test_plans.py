"""Plans as data: what their steps say, and what the two runners make of it."""

import math

import pytest
import torch

import gems
from gems.backends.cpu import CPU
from gems.dispatch.arguments import describe
from gems.dispatch.catalogue import operators_of
from gems.dispatch.planning import Planning
from gems.meta.array import ArgumentRef
from gems.plan import steps
from tests.support import check, check_raises, make


def plan_of(name, *arguments):
    operator = operators_of(CPU)[name]
    return Planning(operator, CPU).plan(describe(operator, arguments, CPU))


def test_a_launch_says_what_it_reads_and_writes():
    plan = plan_of("add_.Tensor", torch.ones(5), torch.ones(5), 1)
    (launch,) = plan.steps
    assert {each.origin for each in launch.reads} == {ArgumentRef(0), ArgumentRef(1)}
    assert [each.origin for each in launch.writes] == [ArgumentRef(0)]


def test_each_temporary_is_freed_right_after_its_last_use():
    plan = plan_of("median.default", torch.ones(1 << 16, dtype=torch.int64))
    allocated = [step.buffer for step in plan.steps if isinstance(step, steps.Allocate)]
    freed = [step.buffer for step in plan.steps if isinstance(step, steps.Free)]
    assert freed and {*freed, plan.result.buffer} == set(allocated) and plan.result.buffer not in freed
    launches = []
    for step in plan.steps:
        if isinstance(step, steps.Launch):
            launches.append(step)
            assert set(step.reads) <= {*allocated, *plan.addressed}
        elif isinstance(step, steps.Free):
            assert step.buffer in launches[-1].reads
            allocated.remove(step.buffer)


def test_the_runners_free_them_then(either_entry):
    """A sort of wide keys goes through several buffers, of which only some are alive at once."""
    x = torch.randperm(1 << 16)
    with gems.use_gems(force=True, devices="cpu"):
        x.median()
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
        ) as seen:
            x.median()
    events = sorted(seen.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    kinds = [event.nbytes() < 0 if event.name() == "[memory]" else "launch" for event in events[1:]]
    last_launch = len(kinds) - 1 - kinds[::-1].index("launch")
    assert True in kinds[:last_launch]


LIMITS = [0, -0.0, 1, -1, 127, 128, -129, 255.5, 65504, 65520.0, 2**31, 2**63 - 1, -(2**63), 2.0**63, 3.5e38]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int64, torch.half, torch.float])
def test_numbers_at_the_limits_of_a_dtype(either_entry, dtype):
    x = make(3, dtype=dtype)
    for number in (*LIMITS, True, math.inf, math.nan):
        try:
            x.clone().fill_(number)
        except RuntimeError:
            check_raises(torch.Tensor.fill_, x, number)
        else:
            check(torch.Tensor.fill_, x, number, served=[], fallbacks="number out of range", exact=True)
    check(torch.Tensor.fill_, x, 1.0, served="fill_.Scalar")


@pytest.mark.parametrize(
    "dtype",
    [
        torch.bool,
        torch.uint8,
        torch.int8,
        torch.int16,
        torch.int32,
        torch.half,
        torch.bfloat16,
        torch.float,
        torch.double,
    ],
)
def test_a_number_from_a_tensor(either_entry, dtype):
    value, mask = torch.tensor(-2.5).to(torch.int64 if dtype == torch.uint8 else dtype).to(dtype), make(9) > 0
    x = make(9, dtype=torch.int64 if dtype == torch.double else torch.double)
    check(torch.Tensor.masked_fill_, x, mask, value, served="masked_fill_.Tensor", exact=True)
