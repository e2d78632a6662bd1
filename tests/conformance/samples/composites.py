"""Calls of wanted overloads that torch writes in terms of other ops, and so no OpInfo capture sees."""

import torch

from . import call, samples


@samples(
    *"""absolute.default arcsinh.default conj_physical.default diag.default isfinite.default
    log_sigmoid.default relu6.default resolve_conj.default resolve_neg.default selu.default
    square.default var.default""".split()
)
def one_tensor(make):
    yield call(make(5, 7))


@samples("arctanh_.default")
def within_one(make):
    yield call(make(5, 7, low=-0.9, high=0.9))


@samples("divide.Tensor", "greater.Tensor", "isclose.default", "kron.default", "true_divide.Tensor")
def two_tensors(make):
    yield call(make(5, 7), make(5, 7))


@samples("__or__.Tensor", dtypes=[torch.int32])
def two_integer_tensors(make):
    yield call(make(5, 7), make(5, 7))


def _one_call(name, arguments):
    samples(name)(lambda make: [arguments(make)])


for _name, _arguments in {
    "adaptive_avg_pool1d.default": lambda make: call(make(2, 3, 11), [4]),
    "avg_pool1d.default": lambda make: call(make(2, 3, 11), [3], [2]),
    "clip.default": lambda make: call(make(5, 7), -2, 3),
    "conv1d.default": lambda make: call(make(2, 3, 9), make(4, 3, 3), make(4)),
    "conv1d.padding": lambda make: call(make(2, 3, 9), make(4, 3, 4), make(4), [1], "same"),
    "conv2d.default": lambda make: call(make(2, 3, 9, 8), make(4, 3, 3, 3), make(4)),
    "conv2d.padding": lambda make: call(make(2, 3, 9, 8), make(4, 3, 3, 2), make(4), [1, 1], "same"),
    "conv3d.default": lambda make: call(make(2, 3, 5, 6, 7), make(4, 3, 3, 3, 3), make(4)),
    "conv3d.padding": lambda make: call(make(2, 3, 5, 6, 7), make(4, 3, 3, 3, 3), None, [1, 1, 1], "same"),
    "divide.Tensor_mode": lambda make: call(make(5, 7), make(5, 7), rounding_mode="floor"),
    "embedding_backward.default": lambda make: call(make(6, 4), make.index(9, 6), 9, -1, False, False),
    "gather_backward.default": lambda make: call(make(3, 4), make(3, 9), 1, make.index(9, 3, 4), False),
    "hstack.default": lambda make: call([make(3, 4), make(3, 2)]),
    "margin_ranking_loss.default": lambda make: call(make(9), make(9), make(9).sign()),
    "one_hot.default": lambda make: call(make.index(5, 9)),
    "pad.default": lambda make: call(make(2, 3, 4), [1, 2]),
    "prelu.default": lambda make: call(make(2, 3, 4), make(3)),
    "quantile.default": lambda make: call(make(5, 9), make(3, low=0, high=1), 1),
    "repeat_interleave.self_Tensor": lambda make: call(make(4, 3), make.index(3, 4) + 1, 0),
    "repeat_interleave.self_int": lambda make: call(make(4, 3), 2, 1),
    "rms_norm.default": lambda make: call(make(4, 9), [9], make(9), 1e-5),
    "tile.default": lambda make: call(make(4, 3), [2, 2]),
    "upsample_bilinear2d.vec": lambda make: call(make(1, 2, 4, 5), [7, 9], False, None),
    "upsample_nearest2d.vec": lambda make: call(make(1, 2, 4, 5), None, [2.0, 2.0]),
    "var.dim": lambda make: call(make(4, 9), [1]),
    "vstack.default": lambda make: call([make(3, 4), make(2, 4)]),
}.items():
    _one_call(_name, _arguments)
