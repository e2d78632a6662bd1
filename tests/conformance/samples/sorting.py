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
