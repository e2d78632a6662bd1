"""Modes, histograms, distinct slices, segments and distances, at NaN, ties and bad values."""

import math

import pytest
import torch

import gems

from ..support import DEVICE, check, make, tensor

INF, NAN = math.inf, math.nan


def test_the_mode_is_the_least_of_the_most_frequent_values():
    x = tensor([[5, 2, 5, 2, 9], [NAN, NAN, 3, 1, 3], [-0.0, 1, 0, 1, 2], [4, 3, 2, 1, INF]])
    with gems.use_gems(force=True), gems.record() as calls:
        values, indices = x.mode()
    assert calls.handled["mode.default"]
    assert values.tolist() == [2, 3, 0, 1] and indices.tolist() == [3, 4, 2, 3]


def test_a_histogram_with_a_range_ignores_what_is_not_finite():
    x = tensor([NAN, INF, -INF, 0, 1, 2, 2.5, -1e-9])
    assert check(torch.histc, x, 2, 0, 2, served="histc.default", exact=True).tolist() == [1, 2]


@pytest.mark.parametrize("value", [NAN, INF])
def test_a_histogram_raises_if_it_finds_no_finite_range(value):
    x = tensor([1, value])
    with gems.use_gems(force=True), pytest.raises(RuntimeError, match="is not finite"):
        torch.histc(x, 3)


@pytest.mark.skipif(DEVICE.type != "cpu", reason="on a GPU torch raises")
def test_a_histogram_of_one_huge_value_is_torchs():
    check(torch.histc, tensor([1e30]), 3, served=[], fallbacks="invalid value", exact=True)


def test_slices_with_zeros_of_both_signs_are_equal():
    x = tensor([[0.0, 1], [-0.0, 1], [-INF, 2]])
    _, counts = check(torch.unique, x, dim=0, return_counts=True, served="unique_dim.default")
    assert counts.tolist() == [1, 2]


def test_slices_with_nan_are_left_to_torch():
    check(torch.unique, tensor([[NAN, 1], [NAN, 1], [0, 1]]), dim=0, served=[], fallbacks="NaN")


@pytest.mark.parametrize("name", ["prod", "max", "min", "mean"])
def test_segments_with_nan_and_zeros(name):
    x = tensor([2, NAN, 3, 0, 5, 0, NAN, NAN, NAN, 0, 0, 4, INF, 0])
    served = ["segment_reduce.default", "_segment_reduce_backward.default"]
    check(torch.segment_reduce, x, name, lengths=tensor([3, 2, 0, 2, 2, 3, 2]), served=served, grad=True)


@pytest.mark.parametrize("p", [0, 1, 2, 3, INF])
def test_distances_beside_nan_and_infinity(p):
    points = tensor([[0, 0], [NAN, 1], [1, NAN], [INF, 1], [3, 4]])
    check(torch.pdist, points, p, served="_pdist_forward.default")
    check(torch.cdist, points, points[:1], p, served="_cdist_forward.default")


@pytest.mark.parametrize("count", [2, 3, 4])
def test_pdist_meets_every_pair_of_a_few_points(count):
    check(
        torch.pdist, make(count, 3), served=["_pdist_forward.default", "_pdist_backward.default"], grad=True
    )
