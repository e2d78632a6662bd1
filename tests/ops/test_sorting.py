import math

import pytest
import torch

import gems
from gems.backends import tiles
from gems.dispatch.entry import forget_plans
from tests.memory import peak_bytes
from tests.support import DEVICE, DTYPES, check, check_raises, make, tensor

NAN, INF = math.nan, math.inf


def awkward(*shape, dtype):
    """Values over the dtype's whole range, with many ties and every special one."""
    if dtype == torch.bool:
        return make(*shape, dtype=dtype)
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        special = [
            NAN,
            -NAN if DEVICE.type == "cpu" else NAN,  # See the test of negative NaN.
            INF,
            -INF,
            0.0,
            -0.0,
            info.max,
            info.min,
            info.tiny / 2,
            -info.tiny / 2,
            1 + info.eps,
            1,
        ]
        plain = make(*shape, dtype=dtype)
    else:
        info = torch.iinfo(dtype)
        special = [info.min, info.min + 1, info.max, info.max - 1, 0, 1, info.max // 2 + 1]
        special += [-1, 2**31, 2**31 - 1, -(2**31), 2**32] if dtype == torch.int64 else []
        plain = make(*shape, dtype=dtype, low=info.min, high=info.max)
    return torch.where(make(*shape) > 5, tensor(special, dtype)[make.index(len(special), *shape)], plain)


@pytest.fixture
def scratch_is_scarce(monkeypatch):
    """Small inputs are then treated as large ones are. One thread, since each has a few histograms."""

    def without_allowance(backend, table, facts, row):
        return {"bytes": 0} if table == "sort_scratch" else row

    monkeypatch.setattr(tiles, "adjusters", [without_allowance])
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    forget_plans()
    yield
    torch.set_num_threads(threads)
    forget_plans()


def check_sort(x, **options):
    check(torch.sort, x, stable=True, **options, served="sort.stable", exact=True)


def check_topk(x, k, largest):
    """Which of several equal values an index points at is left open."""
    values, indices = check(torch.topk, x, k, largest=largest, served="topk.default", rules={"values": False})
    for found in (values, x.gather(-1, indices)):
        torch.testing.assert_close(found, x.topk(k, largest=largest).values, rtol=0, atol=0, equal_nan=True)
    assert indices.sort().values.diff().all()


@pytest.mark.parametrize("dtype", [*DTYPES, torch.int8, torch.int16], ids=str)
def test_sort_orders_special_values_stably(dtype):
    for descending in (False, True):
        check_sort(awkward(3, 301, dtype=dtype), descending=descending)


def test_negative_nan_sorts_last():
    """As torch documents. On a GPU its own radix sort puts a NaN with the sign bit first."""
    x = make(301)
    x[7] = -NAN
    _, order = check(torch.sort, x, stable=True, served="sort.stable", rules={"values": False})
    assert torch.equal(order.cpu(), x.cpu().argsort(stable=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(131, 1), (131, 13), (35, 64), (2, 9001)], ids=str)
def test_sort_by_every_method(shape, dtype):
    check_sort(awkward(*shape, dtype=dtype), descending=True)


@pytest.mark.parametrize(
    ("size", "dtype"),
    [(2**16, torch.bfloat16), (2**16 + 1, torch.bfloat16), (2**19 + 77, torch.float32)],
    ids=str,
)
def test_sort_of_long_rows(size, dtype):
    x = awkward(2, size, dtype=dtype)
    x[0, -1] = NAN
    check_sort(x)


@pytest.mark.quick
def test_sort_along_any_dimension_keeps_the_layout():
    x = make(5, 70, 6).round().permute(2, 0, 1)
    for dim in range(3):
        check_sort(x, dim=dim)
    check(torch.sort, make(4, 9)[:, ::2], served="sort.default", grad=True)


@pytest.mark.parametrize("k", [1, 50, 3000, 20_000])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_of_a_vocabulary(k, largest):
    x = make(3, 50_021)
    x[0, -2:] = tensor([99, -99])  # In no group.
    x[1, ::4999] = NAN
    x[2] = x[2].sort().values.round()
    check_topk(x, k, largest)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int64, torch.uint8], ids=str)
def test_topk_of_special_values(dtype):
    for largest in (True, False):
        check_topk(awkward(2, 5003, dtype=dtype), 150, largest)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_rows_in_chunks(dim, dtype, scratch_is_scarce):
    x = torch.randperm(5 * 301 * 7, device=DEVICE).to(dtype).view(5, 301, 7)
    check_sort(x % 50, dim=dim)
    for k in (1, 3):
        check(torch.topk, x, k, dim, served="topk.default", exact=True)
    check(torch.kthvalue, x, 4, dim, served="kthvalue.default", exact=True)
    check(torch.median, x, dim, served="median.dim", exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.sort(), (300_000,)),
        (lambda x: x.sort(), (300, 1000)),
        (lambda x: x.sort(0), (4, 50_000)),
        (lambda x: x.sort(0), (1000, 300)),
        (lambda x: x.topk(2, 0), (4, 50_000)),
        (lambda x: x.topk(1, 0), (4, 50_000)),
        (lambda x: x.topk(2, 1), (20_000, 16)),
        (lambda x: x.topk(60, 0), (1000, 960)),
        (lambda x: x.kthvalue(2, 0), (4, 50_000)),
        (lambda x: x.median(0), (4, 50_000)),
    ],
)
def test_scratch_is_about_the_size_of_the_results(function, shape, dtype, scratch_is_scarce):
    x = make(*shape, dtype=dtype)
    with gems.use_gems(force=True), gems.record() as calls:
        results = sum(each.nbytes for each in function(x))
        assert results <= peak_bytes(function, x) <= 2.3 * results
    assert calls.handled.total() == 2


def test_ranks():
    x = torch.randperm(3 * 1000, device=DEVICE).view(3, 1000).float()
    x[1, 17] = NAN
    for k in (1, 7, 500, 999, 1000):
        check(torch.kthvalue, x, k, served="kthvalue.default", exact=True)
    for function in (torch.median, torch.nanmedian):
        check(function, x, 1, served=f"{function.__name__}.dim", exact=True)
        check(function, x, served=f"{function.__name__}.default", exact=True)
    check(torch.nanmedian, tensor([NAN, NAN]), served="nanmedian.default", exact=True)
    check_raises(torch.kthvalue, x, 1001)
    check_raises(torch.topk, x, 1001)


@pytest.mark.parametrize("function", [torch.quantile, torch.nanquantile])
def test_quantiles_run_wholly_on_gems(function):
    x = make(4, 100)
    x[1, 3] = NAN
    check(function, x, tensor([0, 0.3, 1]), 1, served="gather.default")


@pytest.mark.parametrize("size", [0, 3, 500])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_isin(size, dtype):
    among = awkward(size, dtype=dtype)
    x = torch.cat([awkward(3000, dtype=dtype), among])
    check(torch.isin, x, among, invert=size == 3, served="isin.Tensor_Tensor")


def test_isin_with_numbers_and_mixed_dtypes():
    x = make.index(5, 4, 6)
    check(torch.isin, x.t(), 2.0, served="isin.Tensor_Scalar")
    check(torch.isin, 2, x, served="isin.Scalar_Tensor")
    check(torch.isin, x, tensor([1.5, 3.0]), served="isin.Tensor_Tensor")
    check_raises(torch.isin, x > 2, x)


@pytest.mark.parametrize("right", [False, True])
def test_searches_with_ties_and_nan(right):
    sequence, x = awkward(3, 777, dtype=torch.float32), awkward(3, 2100, dtype=torch.float32)
    ordered, sorter = sequence.sort()
    check(torch.searchsorted, ordered, x, right=right, served="searchsorted.Tensor")
    check(torch.searchsorted, sequence, x, right=right, sorter=sorter, served="searchsorted.Tensor")
    check(torch.bucketize, x, tensor([-3, 0, 0, 4]), right=right, out_int32=True, served="bucketize.Tensor")
    check(torch.bucketize, 0.5, tensor([-3, 0, 0, 4]), right=right, served="bucketize.Scalar")


@pytest.mark.parametrize(
    ("function", "served"),
    [(torch.unique, "_unique2.default"), (torch.unique_consecutive, "unique_consecutive.default")],
)
def test_distinct_values(function, served):
    for x in (make.index(3, 70, 90).t(), tensor([2, 2, NAN, 0.0, -0.0, INF, INF]), make(0, 3), make(1)):
        check(function, x, return_inverse=True, return_counts=True, served=served)


def test_sort_of_integers_whose_upper_bytes_agree():
    check_sort(make.index(1000, 2, 700))


@pytest.mark.parametrize("force", [False, ["_to_copy"], True], ids=str)
def test_searching_for_a_number_that_torch_wraps_and_converts(force):
    """On a GPU torch's own kernel hands gems a wrapped number that lies in the device's memory."""
    sequence = torch.arange(20, device=DEVICE, dtype=torch.uint8)
    expected = [torch.searchsorted(sequence, value) for value in (-5, 2.5)]
    with gems.use_gems(force=force), gems.record() as calls:
        assert [torch.searchsorted(sequence, value) for value in (-5, 2.5)] == expected
    if force is True:  # uint8 cannot hold -5, so that call is the one that reaches torch's kernel.
        assert calls.handled["searchsorted.Scalar"] == 1
        assert calls.fallbacks["searchsorted.Scalar", "number out of range"] == 1
