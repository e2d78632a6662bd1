import math

import pytest
import torch
import torch.nn.functional as F

import gems
from tests.support import DEVICE, check, check_raises, fallbacks_of, make, tensor

aten = torch.ops.aten
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="a bad index ends a GPU's context")


@pytest.fixture
def deterministic():
    """With duplicates in an index, only this makes a GPU's results repeatable."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def same_as_in_order(function, *arguments, served):
    """Bit for bit what one thread of a CPU gives, which takes the index in order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        expected = function(*(each.to("cpu", copy=True) for each in arguments))
    finally:
        torch.set_num_threads(threads)
    with gems.use_gems(force=True), gems.record() as calls:
        result = function(*arguments)
    assert calls.handled[served] and not fallbacks_of(calls)
    assert torch.equal(result.cpu(), expected)


@pytest.mark.quick
def test_reads_across_tiles():
    check(F.embedding, make.index(50, 3, 37), make(50, 1100), served="embedding.default", exact=True)
    check(torch.gather, make(20, 700), 1, make.index(700, 19, 600), served="gather.default", exact=True)
    check(torch.take, make(70, 30).t(), make.index(4200, 5000) - 2100, served="take.default", exact=True)


def test_reads_with_other_strides():
    x = make(9, 40, 33)
    check(torch.gather, x, 1, make.index(40, 9, 50, 1).expand(9, 50, 33), served="gather.default", exact=True)
    check(torch.index_select, x, 2, make.index(33, 90).int()[::2], served="index_select.default", exact=True)
    check(torch.index_select, x[:1].expand(5, 40, 33), 0, make.index(5, 7), served="index_select.default")


def test_an_empty_expanded_index_is_never_read():
    x, index = make(3, 4), make.index(3, 0, 1).as_strided((0, 4), (0, 0))
    check(torch.gather, x, 0, index, served="gather.default")
    check(torch.scatter_add, x, 0, index, x, served="scatter_add.default")


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 1, 0, 2), (0, 3, 1, 2)])
@pytest.mark.parametrize("pattern", ["i", ".i", "...i", "ij", ".ij", "i.j", ".i.j", ".m", "m.j", "iji"])
def test_advanced_indexing_gives_torchs_strides(order, pattern):
    x = make(6, 6, 6, 6).permute(order)
    mask = (torch.arange(36, device=DEVICE) % 7 == 3).view(6, 6)
    kinds = {".": None, "i": (make.index(12, 5, 4) - 6).t(), "j": make.index(6, 5), "m": mask}
    check(aten.index.Tensor, x, [kinds[letter] for letter in pattern], served="index.Tensor", exact=True)


@pytest.mark.parametrize("columns", [(), (5,), (1100,)])
def test_duplicates_take_effect_in_order(deterministic, columns):
    x, index, source = make(13, *columns), make.index(13, 600), make(600, *columns)
    same_as_in_order(lambda x, i, s: x.index_add(0, i, s), x, index, source, served="index_add.default")
    same_as_in_order(lambda x, i, s: x.index_copy(0, i, s), x, index, source, served="index_copy.default")
    same_as_in_order(
        lambda x, i, s: x.index_put((i - 13,), s, True), x, index, source, served="index_put.default"
    )


@pytest.mark.parametrize("dim", [0, 1])
def test_scatter_with_duplicates(deterministic, dim):
    x, index, source = make(70, 70), make.index(9, 70, 70), make(80, 80)
    same_as_in_order(lambda x, i, s: x.scatter(dim, i, s), x, index, source, served="scatter.src")
    same_as_in_order(lambda x, i, s: x.scatter_add(dim, i, s), x, index, source, served="scatter_add.default")


def test_index_put_with_several_indices(deterministic):
    arguments = make(5, 20, 6), make.index(5, 30, 1), make.index(6, 40), make(30, 40, 20)
    same_as_in_order(
        lambda x, i, j, values: aten.index_put(x, [i, None, j], values, True),
        *arguments,
        served="index_put.default",
    )


@pytest.mark.parametrize("reduction", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.int32])
def test_scatter_reduce(reduction, dtype):
    x, index, source = make(30, 9, dtype=dtype), make.index(25, 40, 9), make(40, 9, dtype=dtype)
    if dtype.is_floating_point:
        source[3], x[5] = math.nan, math.nan
    for include_self in True, False:
        options = {"include_self": include_self, "served": "scatter_reduce.two"}
        check(torch.scatter_reduce, x, 0, index, source, reduction, **options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8, torch.int64])
def test_sums_of_small_whole_numbers_are_exact_in_any_order(dtype):
    x, source = make(6, 40, dtype=torch.int8).to(dtype), make.index(3, 30, 40).to(dtype)
    check(torch.index_add, x, 0, make.index(6, 30), source, served="index_add.default", exact=True)


def test_bools_accumulate_as_or():
    x, source = make(9, dtype=torch.bool), make(300, dtype=torch.bool)
    result = check(torch.index_add, x, 0, make.index(3, 300), source, served="index_add.default")
    assert result.view(torch.uint8).max() == 1


WRITES = {
    "scatter_": lambda x, index: x.scatter_(0, index[:, None], 1.0),
    "scatter_add_": lambda x, index: x.scatter_add_(0, index[:, None], torch.ones(len(index), 1)),
    "index_add_": lambda x, index: x.index_add_(0, index, torch.ones(len(index), 3)),
    "index_copy_": lambda x, index: x.index_copy_(0, index, torch.ones(len(index), 3)),
    "index_fill_": lambda x, index: x.index_fill_(0, index, 1),
    "index_put_": lambda x, index: x.index_put_((index, index), torch.ones(()), True),
    "put_": lambda x, index: x.put_(index * 3, torch.ones(len(index)), True),
}
READS = {
    "gather": lambda x, index: x.gather(0, index[:, None]),
    "index_select": lambda x, index: x.index_select(0, index),
    "embedding": lambda x, index: F.embedding(index, x),
    "embedding_bag": lambda x, index: F.embedding_bag(index[None], x),
    "index": lambda x, index: x[index, index],
    "take": lambda x, index: x.take(index * 3),
}


@on_cpu
@pytest.mark.parametrize("bad", [3, -4, 2**32, -(2**61)])
@pytest.mark.parametrize("name", WRITES | READS)
def test_a_bad_index_raises_and_changes_no_more_than_in_torch(name, bad):
    function, index = (WRITES | READS)[name], tensor([0, 1, bad, 2])
    ours, stock = torch.zeros(9, 3), torch.zeros(9, 3)
    with pytest.raises((IndexError, RuntimeError)) as expected:
        function(stock[3:6], index)
    with gems.use_gems(force=True), gems.record() as calls, pytest.raises(expected.type):
        function(ours[3:6], index)
    assert "invalid value" in {reason for _, reason in calls.fallbacks}
    assert torch.equal(ours, stock)


@pytest.mark.parametrize("rows", [5, 300])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"scale_grad_by_freq": True}])
def test_embedding_backward(rows, options):
    served = ["embedding.default", "embedding_dense_backward.default"]
    check(F.embedding, make.index(rows, 3, 200), make(rows, 300), **options, served=served, grad=True)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 2, "include_last_offset": True}])
def test_embedding_bag(mode, options):
    arguments = make.index(7, 60), make(7, 150), tensor([0, 0, 1, 30, 30, 59, 60])
    served = ["_embedding_bag.default", "_embedding_bag_backward.default"]
    check(F.embedding_bag, *arguments, mode=mode, **options, served=served, grad=True)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("overload", ["_embedding_bag.default", "_embedding_bag_backward.default"])
def test_either_pass_of_embedding_bag_may_be_torchs(mode, overload):
    indices, weight, offsets = make.index(7, 60), make(7, 150).requires_grad_(), tensor([0, 0, 1, 30, 30, 59])

    def gradient():
        return torch.autograd.grad(F.embedding_bag(indices, weight, offsets, mode=mode), weight, grad)

    grad = make(6, 150)
    expected = gradient()
    with gems.use_gems(only=overload, force=True), gems.record() as calls:
        actual = gradient()
    assert calls.handled == {overload: 1}
    torch.testing.assert_close(actual, expected)


def test_embedding_bag_with_weights():
    served = ["_embedding_bag.default", "_embedding_bag_per_sample_weights_backward.default"]
    options = {"mode": "sum", "per_sample_weights": make(4, 9)}
    check(F.embedding_bag, make.index(7, 4, 9), make(7, 20), **options, served=served, grad=True)


def test_masks_across_tiles():
    x, mask = make(130, 170).t(), make(170, 130, dtype=torch.bool)
    check(torch.masked_select, x, mask, served="masked_select.default", exact=True)
    check(torch.masked_scatter, x, mask[0], make(30000), served="masked_scatter.default", exact=True)
    check(torch.nonzero, (x * mask).view(17, 10, 130), served="nonzero.default")
    check(torch.nonzero, tensor([0.0, -0.0, math.nan, 1e-45]), served="nonzero.default")
    check(torch.index_put, x, (mask[:, 0],), tensor(1.5), served="index_put.default", exact=True)


@pytest.mark.parametrize(
    ("function", "served"),
    [
        (lambda x: (x > 0).nonzero(), "nonzero.default"),
        (lambda x: x.masked_select(x > 0), "masked_select.default"),
        (lambda x: x[x > 0], "index.Tensor"),
    ],
)
def test_a_mask_is_planned_once_for_any_count(monkeypatch, function, served):
    check(function, make(90, 101), served=served, exact=True)
    monkeypatch.setattr("gems.ops.indexing.compaction.tiles", None)  # Planning again would raise.
    for low, high in (-1, 1), (1, 2), (-2, -1):
        with gems.use_gems(force=True), gems.record() as calls:
            result = function(x := make(90, 101, low=low, high=high))
        assert calls.handled[served]
        torch.testing.assert_close(result, function(x), check_stride=True)


def test_a_result_has_the_size_that_this_calls_data_gives():
    for count in 3, 0, 5:
        mask = torch.arange(5, device=DEVICE) < count
        assert len(check(torch.masked_select, make(5), mask, served="masked_select.default")) == count


def test_counts():
    check(torch.bincount, make.index(250, 9000).to(torch.uint8), minlength=300, served="bincount.default")
    check(torch.bincount, make.index(9, 900), make(900, dtype=torch.float16), served="bincount.default")
    check(torch.repeat_interleave, make.index(4, 9000), served="repeat_interleave.Tensor")
    check_raises(torch.bincount, tensor([1, -1]))


@on_cpu
def test_impossible_counts_raise():
    check_raises(torch.repeat_interleave, tensor([3, -1]))
    check_raises(torch.repeat_interleave, tensor([3, 1]), output_size=9)
    check_raises(torch.Tensor.masked_scatter_, make(4), tensor([True] * 4), make(3))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_half_precision_value_on_the_host_is_put(dtype):
    x, index = torch.zeros(3, dtype=dtype, device=DEVICE), torch.tensor([1], device=DEVICE)
    value = torch.tensor(1.5, dtype=dtype)
    with gems.use_gems(force=True), gems.record() as calls:
        x.index_put_([index], value)
    assert calls.handled["index_put_.default"] == 1
    assert x.tolist() == [0, 1.5, 0]
