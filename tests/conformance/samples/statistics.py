"""Histograms, segments and distances that cross their kernels' blocks."""

import math

import torch

from tests.support import tensor

from . import INTEGERS, call, samples

WIDE = [torch.float32, torch.float64]
REDUCTIONS = ("sum", "mean", "prod", "max", "min")


@samples("histc.default", dtypes=[*WIDE, *INTEGERS])
def histograms(make):
    """Not in half types, where stock's CPU kernel aborts on one of these."""
    yield call(make(70, 1003), 100)
    yield call(make(30_001), 9000, 1, 7)
    yield call((make(2000) * 10).to(torch.int32).to(make.dtype), 30, 0, 90)  # Many lie on an edge.
    yield call(make(50), 7, 0.5, 6.3)
    yield call(make(1).expand(9), 4)
    yield call(make(0), 4)
    yield call(make(5), 4, 3, 1)
    yield call(make(5), 0)


def _segments(make):
    """The data, the reduction, and the other arguments of `segment_reduce`."""
    ragged = tensor([[0, 300, 1, 0, 39], [17, 0, 323, 0, 0]])
    for name in REDUCTIONS:
        # Whole numbers have ties, and zeros among the factors.
        yield make(9, 150, low=-2, high=3).floor(), name, {"lengths": tensor([3, 0, 5, 1], torch.int32)}
        yield make(2, 340, low=0.9, high=1.1), name, {"lengths": ragged, "axis": 1}
        yield (
            make(700, 3, low=0.5),
            name,
            {"offsets": torch.arange(4, 690, 2).to(make.device), "initial": 2.3},
        )


@samples("segment_reduce.default")
def segments(make):
    for x, name, options in _segments(make):
        yield call(x, name, **options)
    for lengths in ([2, 2], [6, -1]):
        yield call(make(5), "sum", lengths=tensor(lengths))


@samples("_segment_reduce_backward.default")
def segments_backward(make):
    for x, name, options in _segments(make):
        results = torch.segment_reduce(x, name, **options)
        yield call(make(*results.shape), results, x, name, **options)


def _clouds(make):
    """Few and many features, and two points that coincide."""
    for p in (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, math.inf):
        for count, features in [(70, 3), (9, 130)]:
            points = make(count, features)
            points[1] = points[4]
            yield points, p


@samples("_cdist_forward.default", dtypes=WIDE)
def cdist(make):
    for points, p in _clouds(make):
        yield call(torch.stack([points[:5], -points[:5]]), points, p, 2)


@samples("_cdist_backward.default", dtypes=WIDE)
def cdist_backward(make):
    for points, p in _clouds(make):
        few = torch.stack([points[:5], -points[:5]])
        distances = torch.cdist(few, points, p, "donot_use_mm_for_euclid_dist")
        yield call(make(*distances.shape), few, points, p, distances)


@samples("_pdist_forward.default", dtypes=WIDE)
def pdist(make):
    return (call(points, p) for points, p in _clouds(make))


@samples("_pdist_backward.default", dtypes=WIDE)
def pdist_backward(make):
    for points, p in _clouds(make):
        distances = torch.pdist(points, p)
        yield call(make(len(distances)), points, p, distances)
