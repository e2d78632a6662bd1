"""Sizes that cross tiles and are cut into parts, ties, and special values."""

from math import inf, nan

import pytest
import torch

from tests.support import check, check_raises, make, tensor

# A shape and the dimension to reduce: along rows and across them, in one part and in several.
SWEEPS = [((70, 5000), 1), ((2, 150_001), 1), ((50, 1100), 0), ((20_001, 20), 0), ((2, 40_001, 3), 1)]


@pytest.mark.quick
@pytest.mark.parametrize("shape, dim", SWEEPS)
def test_sum(shape, dim):
    check(torch.sum, make(*shape), dim, served="sum.dim_IntList")


@pytest.mark.parametrize("shape, dim", SWEEPS)
def test_first_of_equal_extremes_wins(shape, dim):
    x = make(*shape).round()
    x[1, -1] = x[-1, 1] = x[-1, -1] = nan
    check(torch.max, x, dim, served="max.dim", exact=True)


@pytest.mark.parametrize("shape, dim", SWEEPS)
def test_variance_beside_a_large_mean(shape, dim):
    check(torch.var_mean, make(*shape) + 1e5, dim, served="var_mean.correction")


@pytest.mark.parametrize("shape, dim", SWEEPS[1:3])
def test_the_mean_beside_an_infinity_is_that_infinity(shape, dim):
    x = make(*shape)
    rows = x.movedim(dim, 1)
    rows[0, 0], rows[0, -1], rows[1, 7] = inf, inf, -inf
    rows[2:3, 3], rows[2:3, -2] = inf, -inf
    variance, mean = check(torch.var_mean, x, dim, served="var_mean.correction", rules={"ignored": (1,)})
    assert variance[:2].isnan().all()
    torch.testing.assert_close(mean, x.mean(dim), equal_nan=True)


def test_dimensions_that_do_not_merge():
    x = make(6, 9, 7, 300)[:, ::2, 1:].permute(2, 0, 3, 1)
    check(torch.mean, x, (0, 3), served="mean.dim")
    check(torch.argmin, x.round(), served="argmin.default")


@pytest.mark.parametrize(
    "row", [[-0.0, 0.0], [0.0, -0.0], [-inf, -inf], [inf, inf], [inf, nan], [nan, nan]], ids=str
)
def test_extreme_is_the_element_at_its_index(row):
    check(torch.max, tensor([row]), 1, served="max.dim", exact=True)
    check(torch.min, tensor([row]), 1, served="min.dim", exact=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_integer_extremes(dtype):
    least, greatest = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = tensor([[least, least], [greatest, greatest], [greatest, least]], dtype)
    check(torch.argmax, x, 1, served="argmax.default")
    check(torch.aminmax, x, dim=1, served="aminmax.default")
    check(torch.sum, x, 1, dtype=dtype, served="sum.dim_IntList")


def test_half_types_accumulate_in_fp32():
    check(torch.mean, make(200_000, dtype=torch.float16, low=1), served="mean.default")
    check(torch.linalg.vector_norm, make(9000, dtype=torch.float16), served="linalg_vector_norm.default")


def test_constant_has_no_variance():
    assert not check(torch.std, make(3, 1).expand(3, 5000) * 0.1, 1, served="std.correction").any()


def test_logsumexp_of_special_values():
    x = make(5, 9000)
    x[0], x[1, :8500], x[2, 7], x[3, 7], x[3, -1] = -inf, -inf, inf, inf, nan
    check(torch.logsumexp, x, 1, served="logsumexp.default")


def test_one_element_decides_a_long_truth():
    x = make(300_001, dtype=torch.bool) | True
    assert check(torch.all, x, served="all.default")
    x[-1] = False
    assert not check(torch.all, x, served="all.default")
    assert check(torch.any, ~x, served="any.default")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "x, y", [(inf, inf), (inf, -inf), (1, inf), (nan, nan), (1, 1.01), (1, 1.2), (0.0, -0.0)]
)
def test_closeness(x, y, dtype):
    x, y = tensor([2, x], dtype), tensor([2, y], dtype)
    check(torch.equal, x, y, served="equal.default")
    for equal_nan in (False, True):
        check(torch.allclose, x, y, rtol=0.1, equal_nan=equal_nan, served="allclose.default")


def test_empty():
    check(torch.prod, make(3, 0), 1, served="prod.dim_int")
    check(torch.amax, make(3, 0), 0, served="amax.default")
    check_raises(torch.amax, make(3, 0), 1)
