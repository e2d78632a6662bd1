"""Seeds are fixed, so each statistical test passes or fails the same way on every run."""

import pytest
import torch
from scipy import stats

import gems
from tests.support import DEVICE, check_raises, fallbacks_of, make

COUNT = 50_001
UNLIKELY = 1e-4


def drawn(function, served, seed=0):
    torch.manual_seed(seed)
    with gems.use_gems(force=True), gems.record() as calls:
        result = function()
    assert calls.handled[served] and not fallbacks_of(calls)
    return result


def blank(dtype=torch.float32):
    return torch.empty(COUNT, dtype=dtype, device=DEVICE)


CONTINUOUS = {
    "uniform_.default": (lambda x: x.uniform_(-2, 5), stats.uniform(-2, 7)),
    "normal_.default": (lambda x: x.normal_(1, 3), stats.norm(1, 3)),
    "exponential_.default": (lambda x: x.exponential_(4), stats.expon(scale=0.25)),
    "log_normal_.default": (lambda x: x.log_normal_(0, 0.5), stats.lognorm(0.5)),
    "cauchy_.default": (lambda x: x.cauchy_(1, 2), stats.cauchy(1, 2)),
    "normal.Tensor_Tensor": (lambda x: torch.normal(x.fill_(2), x[:1] * 3), stats.norm(2, 6)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions(name, dtype):
    draw, law = CONTINUOUS[name]
    values = drawn(lambda: draw(blank(dtype)), name).cpu()
    assert stats.kstest(values, law.cdf).pvalue > UNLIKELY
    if dtype == torch.float64:
        assert (values != values.float()).float().mean() > 0.99


@pytest.mark.quick
@pytest.mark.parametrize(
    ("draw", "served", "law"),
    [(torch.rand, "uniform_.default", stats.uniform), (torch.randn, "normal_.default", stats.norm)],
)
def test_constructors_and_successive_calls_are_independent(draw, served, law):
    first, second = drawn(lambda: [draw(COUNT - 1, device=DEVICE) for _ in range(2)], served)
    assert stats.kstest(first.cpu(), law.cdf).pvalue > UNLIKELY
    share = -(-len(first) // 64) * 16  # Values this far apart come from one counter.
    for x, y in [(first, second), (first[1:], first[:-1]), (first[share:], first[:-share])]:
        cells = stats.contingency.crosstab(*((law.cdf(each.cpu()) * 8).astype(int) for each in (x, y))).count
        assert stats.chi2_contingency(cells).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_uniform_never_reaches_its_upper_bound(dtype):
    values = drawn(lambda: torch.rand_like(blank(dtype)), "uniform_.default")
    assert values.min() >= 0 and values.max() < 1
    assert abs(values.double().mean() - 0.5) < 0.01


def test_integers():
    values = drawn(lambda: torch.randint(-3, 10, (COUNT,), device=DEVICE), "random_.from")
    assert (values.min(), values.max()) == (-3, 9)
    assert stats.chisquare((values + 3).bincount().cpu()).pvalue > UNLIKELY


def test_geometric():
    values = drawn(lambda: blank().geometric_(0.3), "geometric_.default")
    assert stats.binomtest(int((values == 1).sum()), COUNT, 0.3).pvalue > UNLIKELY
    assert stats.binomtest(int((values > 5).sum()), COUNT, 0.7**5).pvalue > UNLIKELY


@pytest.mark.parametrize("p", [0.0, 0.3, 1.0])
def test_bernoulli(p):
    by_number = drawn(lambda: blank(torch.bool).bernoulli_(p), "bernoulli_.float")
    by_tensor = drawn(lambda: blank().fill_(p).bernoulli(), "bernoulli.default")
    for values in (by_number, by_tensor):
        assert stats.binomtest(int(values.sum()), COUNT, p).pvalue > UNLIKELY


@pytest.mark.quick
def test_dropout_and_its_gradient_share_a_mask():
    x = make(201, 250, low=1).t().requires_grad_()
    y = drawn(lambda: torch.nn.functional.dropout(x, 0.25), "native_dropout.default")
    (gradient,) = torch.autograd.grad(y.sum(), x)
    kept = y != 0
    assert y.stride() == x.stride()
    assert stats.binomtest(int(kept.sum()), x.numel(), 0.75).pvalue > UNLIKELY
    torch.testing.assert_close(y, x * kept / 0.75)
    torch.testing.assert_close(gradient, kept / 0.75)


def test_dropout_in_inference_mode_and_in_evaluation():
    x = make(100, low=1)
    with torch.inference_mode():
        assert (drawn(lambda: torch.dropout(x, 0.5, True), "native_dropout.default") == 0).any()
    with gems.use_gems(force=True):
        assert torch.dropout(x, 0.5, False) is x


def test_seeds_generators_and_states():
    def normal(**options):
        return torch.randn(1000, device=DEVICE, **options)

    def own():
        return normal(generator=torch.Generator(DEVICE).manual_seed(5))

    def replayed():
        module = torch if DEVICE.type == "cpu" else torch.get_device_module(DEVICE)
        state = module.get_rng_state()
        first = normal()
        module.set_rng_state(state)
        return first, normal()

    served = "normal_.default"
    assert torch.equal(drawn(normal, served, 1), drawn(normal, served, 1))
    assert not torch.equal(drawn(normal, served, 1), drawn(normal, served, 2))
    assert torch.equal(drawn(own, served, 1), drawn(own, served, 2))
    assert torch.equal(drawn(lambda: (own(), normal())[1], served, 1), drawn(normal, served, 1))
    assert torch.equal(*drawn(replayed, served))


def test_values_do_not_depend_on_the_thread_count():
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(drawn(lambda: blank().normal_(), "normal_.default"))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


def test_gaps_of_a_strided_tensor_stay():
    x = torch.zeros(100, device=DEVICE)
    drawn(lambda: x[::2].uniform_(1, 2), "uniform_.default")
    assert (x[::2] >= 1).all() and (x[1::2] == 0).all()


def test_errors_are_torchs():
    check_raises(torch.Tensor.uniform_, make(3), 2, 1)
    check_raises(torch.Tensor.normal_, make(3), 0, -1)
    check_raises(torch.Tensor.bernoulli_, make(3), 1.5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("rate", [0.01, 3.5, 9.99, 10, 47.3, 1e6])
def test_poisson_counts(rate, dtype):
    """Beside each element are rates for the other method, so that blocks hold both."""
    rates = torch.tensor([rate, 0, 25], dtype=dtype, device=DEVICE).repeat(COUNT, 1)
    counts, zeros, _ = drawn(lambda: torch.poisson(rates), "poisson.default").cpu().double().unbind(1)
    law = stats.poisson(rate)
    tops = torch.from_numpy(law.ppf(torch.linspace(0.002, 0.998, 40))).unique()
    expected = torch.tensor([0, *law.cdf(tops), 1]).diff() * COUNT
    observed = torch.bucketize(counts.contiguous(), tops).bincount(minlength=len(expected))
    assert stats.chisquare(observed, expected).pvalue > UNLIKELY and not zeros.any()


def test_an_infinite_poisson_rate_gives_infinity():
    """torch's count overflows an integer there."""
    rates = torch.tensor([torch.inf, 1e30], device=DEVICE)
    assert torch.equal(drawn(lambda: torch.poisson(rates), "poisson.default"), rates)
