"""Overloads that OpInfo misses, and rows long enough for the methods that its own never reach."""

import torch

from . import DTYPES, call, samples


@samples("randperm.generator_out", dtypes=[dtype for dtype in DTYPES if dtype != torch.bool])
def permutations(make):
    for n in (0, 1, 100):
        yield call(n, generator=None, out=make(n))


@samples("sort.stable", dtypes=DTYPES)
def long_sorts(make):
    for dim in (0, 1):
        yield call(make(70, 130), stable=True, dim=dim, descending=bool(dim))


@samples("topk.default", dtypes=DTYPES)
def few_of_many(make):
    for largest in (False, True):
        yield call(make(2, 5003), 20, 1, largest)


@samples("mode.default", dtypes=DTYPES)
def modes(make):
    for shape, dim in [((2, 5003), 1), ((70, 3, 9), 0), ((4, 1), 1), ((0, 3), 1), ((3, 0), 1)]:
        yield call(make(*shape, dtype=torch.int32).to(make.dtype), dim)


@samples("unique_dim.default", dtypes=DTYPES)
def repeated_slices(make):
    """The slices are long enough for several rounds of ranking, and some differ only at their end."""
    pool = make(40, 3, 50, low=0, high=2, dtype=torch.int32).to(make.dtype)
    pool[:20, :, :-1] = pool[0, :, :-1]
    x = pool[make.index(40, 300)]
    yield call(x, 0, True, True, True)
    yield call(x.movedim(0, 1), 1, True, False, False)
