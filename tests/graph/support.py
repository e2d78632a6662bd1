"""Compares a compiled function with stock torch."""

import re

import torch

import gems


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="gems", fullgraph=True, dynamic=dynamic, options=options)


def check(function, *inputs, left_to_torch=(), tolerance=None, **options):
    """Asserts stock's values and strides, and that gems' kernels ran all ops but those named."""
    __tracebackhide__ = True
    with torch.no_grad():
        expected = function(*inputs)
        with gems.record() as calls:
            actual = compiled(function, **options)(*inputs)
    limits = {"rtol": tolerance, "atol": tolerance}
    torch.testing.assert_close(actual, expected, check_stride=True, equal_nan=True, **limits)
    assert {name for name, _ in calls.fallbacks} == set(left_to_torch)
    assert calls.handled
    return calls


def launches(plan):
    """For each step, its kernel and the ops that it works for."""
    steps = (line.split(maxsplit=1) for line in plan.splitlines()[1:])
    return [(kernel, {re.sub(r"\.[A-Za-z_]+$", "", op) for op in ops.split(", ")}) for kernel, ops in steps]


def kernels(plan):
    return [kernel for kernel, _ in launches(plan)]
