"""Norms that OpInfo does not reach."""

import torch

from . import call, samples

LENGTHS = {0: (5, 1, 1), 2: (1, 1, 7)}


@samples("_weight_norm_interface.default")
def weight_norm(make):
    for dim, shape in LENGTHS.items():
        yield call(make(5, 3, 7), make(*shape), dim)


@samples("_weight_norm_interface_backward.default")
def weight_norm_backward(make):
    for dim, shape in LENGTHS.items():
        v, g = make(5, 3, 7), make(*shape)
        yield call(make(5, 3, 7), v, g, torch._weight_norm_interface(v, g, dim)[1], dim)


@samples("renorm.default")
def some_rows_above_the_limit(make):
    for p, dim, limit in [(2, 0, 59.0), (1, -1, 315), (0.5, 1, 0), (2, 0, -1), (0, 0, 1)]:
        yield call(make(70, 130), p, dim, limit)
    yield call(make(0, 3), 2, 1, 1)
    yield call(make(3), 2, 0, 1)
