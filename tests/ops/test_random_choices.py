"""Seeds are fixed, so each statistical test passes or fails the same way on every run."""

import functools
import itertools
import math

import pytest
import torch
from scipy import stats

from gems.backends.selection import selected_backend
from gems.dispatch import registration, registry
from gems.dispatch.catalogue import operators_of
from tests.support import DEVICE, check_raises, make, tensor

from .test_random import UNLIKELY, drawn

SERVED = "multinomial.default"


@pytest.fixture(params=["vendor", "portable"])
def either_kernel(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setitem(operators_of(selected_backend()), SERVED, registry.operators[SERVED])
        # A cached entry holds the vendor's planner.
        for name in ("_planning", "_python_entry", "_native_entry"):
            monkeypatch.setattr(registration, name, functools.cache(getattr(registration, name).__wrapped__))


def assert_follows(draws, weights):
    counts, weights = draws.flatten().bincount(minlength=len(weights)).cpu(), weights.double().cpu()
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * draws.numel()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > UNLIKELY


def sparse_weights(dtype):
    """Zeros at both ends, among the others, and over whole blocks."""
    weights = make(1100, dtype=dtype, low=1, high=9)
    weights[::3] = weights[:300] = weights[500:800] = weights[-5:] = 0
    return weights


@pytest.mark.usefixtures("either_kernel")
class TestMultinomial:
    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
    @pytest.mark.parametrize(("rows", "count"), [(4000, 1), (1500, 4), (2, 20_000)])
    def test_with_replacement(self, rows, count, dtype):
        weights = sparse_weights(dtype)
        assert_follows(drawn(lambda: weights.expand(rows, -1).multinomial(count, True), SERVED), weights)

    @pytest.mark.parametrize("scale", [1e-38, 5e37])
    @pytest.mark.parametrize(("rows", "count"), [(4000, 1), (2, 2000)])
    def test_weights_of_any_size(self, rows, count, scale):
        weights = tensor([2.0, 0, 3, 5]) * scale
        assert_follows(drawn(lambda: weights.expand(rows, -1).multinomial(count, True), SERVED), weights)

    def test_without_replacement(self):
        p = [0.1, 0.0, 0.2, 0.3, 0.4]
        first, second = drawn(lambda: tensor(p).expand(20_000, -1).multinomial(2), SERVED).t()
        pairs = [p[a] * p[b] / (1 - p[a]) * (a != b) for a, b in itertools.product(range(5), repeat=2)]
        assert_follows(first * 5 + second, tensor(pairs, torch.float64))

    @pytest.mark.parametrize("bad", [[1, -1, 1], [1, math.nan, 1], [1, math.inf, 1], [0, 0, 0]], ids=str)
    def test_bad_probabilities_raise_as_in_torch(self, bad):
        for count, replacement in [(1, False), (2, False), (2, True)]:
            check_raises(torch.multinomial, tensor([[1.0, 2, 3], bad]), count, replacement)

    def test_generator_decides(self):
        weights = make(50, 300, low=0)

        def draw(seed):
            return weights.multinomial(1, generator=torch.Generator(DEVICE).manual_seed(seed))

        first, again, other = drawn(lambda: [draw(3), draw(3), draw(4)], SERVED)
        assert torch.equal(first, again) and not torch.equal(first, other)


def test_every_permutation_is_as_likely():
    orders = torch.stack(
        drawn(lambda: [torch.randperm(4, device=DEVICE) for _ in range(1200)], "randperm.generator_out")
    )
    _, counts = orders.unique(dim=0, return_counts=True)
    assert len(counts) == 24 and stats.chisquare(counts.cpu()).pvalue > UNLIKELY


def test_long_permutation_forgets_positions():
    order = drawn(lambda: torch.randperm(16_000, device=DEVICE), "randperm.generator_out").cpu()
    assert torch.equal(order.sort().values, torch.arange(16_000))
    cells = stats.contingency.crosstab(order // 1000, torch.arange(16_000) // 1000).count
    assert stats.chi2_contingency(cells).pvalue > UNLIKELY
