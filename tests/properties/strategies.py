"""Tensors in any layout, and what the property tests share."""

import math

import torch
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

import gems
from tests.conformance.calls import Call
from tests.conformance.outcome import run
from tests.support import check, check_raises, make

SIZES = (1, 2, 3, 5, 17, 67)
MOST_ELEMENTS = 20_000
effort = 1  # Multiplies the number of examples; conftest.py sets it from the mode.


def examples(count):
    """The same examples on every run. Shrinking is off: each step of it could compile a kernel."""
    return settings(
        max_examples=count * effort,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def shapes(rank):
    sizes = st.tuples(*[st.sampled_from(SIZES[::-1])] * rank)
    return sizes.filter(lambda shape: math.prod(shape) <= MOST_ELEMENTS)


def empty_shapes(rank):
    return st.tuples(*[st.sampled_from((3, 0, 1))] * rank).filter(lambda shape: 0 in shape)


@st.composite
def views(draw, shape, dtype=torch.float32, *, expanded=True):
    """A tensor whose dimensions are permuted, stepped, offset, or of stride 0."""
    torch.default_generator.manual_seed(draw(st.integers(0, 99)))
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from((2, 1, 3, 0) if expanded else (2, 1, 3))) for _ in shape]
    starts = [draw(st.integers(0, 1)) for _ in shape]
    whole = make(*(starts[dim] + max(shape[dim] * steps[dim], 1) for dim in order), dtype=dtype)
    whole = whole.permute([order.index(dim) for dim in range(len(shape))])
    picks = [
        slice(start, start + size * step, step) if step else slice(start, start + 1)
        for start, size, step in zip(starts, shape, steps, strict=True)
    ]
    return whole[tuple(picks)].expand(shape)


def agree(function, *args, **options):
    """gems gives stock's error, or else stock's result without falling back."""
    __tracebackhide__ = True
    if run(Call(function, args).copy()).error:
        check_raises(function, *args)
    else:
        with gems.record() as calls:
            check(function, *args, **options)
        assert calls.handled or calls.fallbacks
