"""Totals that are carried from tile to tile and from part to part."""

from math import inf, nan

import pytest
import torch

import gems
from tests.memory import peak_bytes
from tests.support import check, check_raises, make, tensor

# A shape and the dimension to scan: along rows and across them, in one part and in several.
SWEEPS = [((20, 5000), 1), ((2, 150_001), 1), ((50, 1100), 0), ((20_001, 20), 0)]


@pytest.mark.quick
@pytest.mark.parametrize("shape, dim", SWEEPS)
def test_cumsum(shape, dim):
    check(torch.cumsum, make(*shape, low=0), dim, served="cumsum.default")


@pytest.mark.parametrize("shape, dim", SWEEPS[1::2])
def test_last_of_equal_extremes_wins(shape, dim):
    x = make(*shape).round()
    x[1, -3] = x[-1, 1] = x[-1, -1] = nan
    check(torch.cummax, x, dim, served="cummax.default", exact=True)


def test_counting_a_long_mask():
    check(torch.cumsum, make(150_001, dtype=torch.bool), 0, served="cumsum.default")


def test_in_place_on_a_view():
    check(torch.Tensor.cumsum_, make(20, 5000)[:, 1:], 1, served="cumsum_.default")


@pytest.mark.parametrize("name", ["cumsum_", "cumprod_"])
@pytest.mark.parametrize("shape, dim", SWEEPS)
def test_in_place_needs_no_copy(name, shape, dim):
    function, x = getattr(torch.Tensor, name), make(*shape, low=-1, high=1).sign()
    check(function, x, dim, served=f"{name}.default")
    with gems.use_gems(force=True):
        assert peak_bytes(function, x, dim) < x.nbytes // 20


def test_in_place_on_elements_that_share_memory():
    check_raises(lambda x: x.expand(4, 300).cumsum_(1), make(300))


def test_carried_zero_keeps_its_sign():
    x = make(5000, low=1)
    x[3] = -0.0
    check(torch.cummin, x, 0, served="cummin.default", exact=True)


def test_log_sums_of_infinities():
    x = tensor([[-inf, -inf, 1, -inf], [1, inf, inf, -inf], [1, nan, inf, 2]])
    check(torch.logcumsumexp, x, 1, served="logcumsumexp.default")
