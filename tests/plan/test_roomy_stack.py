"""A call that crosses the end of a chunk of CPython's frame stack costs a page fault."""

import resource

from gems.runtime.roomy_stack import on_roomy_stack

CALLS = 1000


def faults_at(depth):
    if depth:
        return faults_at(depth - 1)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(CALLS):
        leaf()
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def leaf():
    """Its frame is larger than its caller's, so at some depth it is the first not to fit."""
    a = b = c = d = e = f = g = h = i = j = k = l = 0
    return a, b, c, d, e, f, g, h, i, j, k, l


def test_no_depth_faults_in_each_call():
    assert max(map(on_roomy_stack(faults_at), range(400))) < CALLS / 10
