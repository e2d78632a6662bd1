"""Offsets past 2^31. A few elements far apart in a large allocation touch only a few pages."""

import pytest
import torch

import gems
from tests.conformance.calls import Call
from tests.conformance.compare import Rules, difference
from tests.conformance.outcome import run
from tests.support import DEVICE, fallbacks_of, make

from .catalogue import IN_PLACE, OPS

SHAPE = (3, 3, 3)
FAR = 2**30 + 64  # Fits in 32 bits, and twice it does not.


@pytest.fixture(scope="module")
def memory():
    return torch.empty(2 * FAR + 64, dtype=torch.float16, device=DEVICE)


@pytest.mark.parametrize("name", OPS | IN_PLACE)
def test_elements_far_apart(name, memory, mode):
    function = (lambda x, dim: x.float()) if name == "_to_copy.default" else (OPS | IN_PLACE)[name]
    layouts = [(0, (FAR, 3, 1)), (2, (3, 1, FAR)), (2, (FAR, 3, 1)), (1, (3, FAR, 1))]
    for dim, strides in layouts if mode == "full" else [layouts[len(name) % 2]]:
        call = Call(function, (make(*SHAPE, dtype=torch.float16), dim))
        spread = memory.as_strided(SHAPE, strides).copy_(call.args[0])
        with gems.use_gems(force=True), gems.record() as calls:
            ours = run(Call(function, (spread, dim)))
        # The comparison looks at whole storages, so it gets the elements packed together again.
        ours.call = Call(function, (spread.contiguous(), dim))
        ours.result = ours.call.args[0] if ours.result is spread else ours.result
        assert difference(call, ours, run(call.copy()), Rules(strides=False)) is None
        assert calls.handled[name] and not fallbacks_of(calls)


@pytest.mark.full
def test_more_than_two_billion_elements():
    count = 2**31 + 1000
    x = torch.empty(count, dtype=torch.uint8, device=DEVICE)
    with gems.use_gems(force=True), gems.record() as calls:
        x.fill_(1)
        x[-7] = 5
        x.add_(1)
        total, largest_at = x.sum(), x.argmax()
        picked = x.index_select(0, torch.tensor([count - 7, count - 1], device=DEVICE))
    assert (total.item(), largest_at.item(), picked.tolist()) == (2 * count + 4, count - 7, [6, 2])
    assert {"fill_.Scalar", "add_.Tensor", "argmax.default", "index_select.default"} <= set(calls.handled)
    assert not fallbacks_of(calls)
