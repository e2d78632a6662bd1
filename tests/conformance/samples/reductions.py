"""Overloads of reductions that OpInfo does not reach."""

import torch

from . import call, samples


@samples("_is_all_true.default", "_is_any_true.default", dtypes=[torch.bool])
def truth(make):
    yield call(make(5, 7))
    yield call(make(5, 7) | True)
    yield call(make(5, 7) & False)


@samples("norm.ScalarOpt_dtype")
def norm_in_another_dtype(make):
    yield call(make(5, 7), 2, dtype=torch.float64)


@samples("norm.ScalarOpt_dim_dtype")
def norm_along_dims_in_another_dtype(make):
    yield call(make(5, 7), 3, [1], True, dtype=torch.float64)
    yield call(make(5, 7), None, [0], False, dtype=make.dtype)
