"""Values on both sides of the range, and on ties between two levels."""

import torch

from tests.support import tensor

from . import call, samples

FP32 = [torch.float32]


def _sixteenths(make, *shape):
    """With scales that are powers of two, many are ties, and no sum depends on its order."""
    return (make(*shape, low=-4, high=4) * 16).round() / 16


def _channels(make, zero_point_type):
    """The input, its scales and zero points, and their axis."""
    for shape, axis in [((5, 3, 70), 1), ((6, 9), 0), ((2, 3, 4, 5), 3), ((7,), 0)]:
        scales = 0.5 ** make(shape[axis], low=1, high=4, dtype=torch.int32).float()
        zero_points = (make(shape[axis], low=-16, high=16, dtype=torch.int32) / 4).to(zero_point_type)
        yield _sixteenths(make, *shape), scales, zero_points, axis


@samples("fake_quantize_per_tensor_affine_cachemask.default")
def per_tensor(make):
    yield call(make(70, 130), 0.037, 3, -128, 127)
    yield call(_sixteenths(make, 5, 3, 70), 0.125, 5, 0, 15)
    yield call(make(), 0.1, 0, -8, 7)
    yield call(make(0, 3), 0.1, 0, -8, 7)
    yield call(make(3), 0.1, 8, -8, 7)
    yield call(make(3), 0.1, 0, 7, -8)


@samples("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default")
def per_tensor_if(make):
    for x, scale, enabled in [
        (make(70, 130), 0.037, 1),
        (_sixteenths(make, 9, 70), 0.125, 1),
        (make(9), 2.0, 0),
    ]:
        yield call(x, tensor([scale]), tensor([3], torch.int32), tensor([enabled]), -128, 127)


@samples("fake_quantize_per_channel_affine_cachemask.default")
def per_channel(make):
    for dtype in (torch.int32, torch.float32):
        for arguments in _channels(make, dtype):
            yield call(*arguments, -8, 7)
    scales, zero_points = make(70, low=0.01, high=0.1, dtype=torch.float32), make(70, dtype=torch.int32)
    yield call(make(70, 130), scales, zero_points, 0, -128, 127)
    yield call(make(70, 130), scales, zero_points, 0, 0, 255)
    yield call(make(70, 130), scales, zero_points, 1, -128, 127)


def _learnable_tensors(make):
    for shape, zero_point in [((70, 30), 2.5), ((5, 3, 7), -2.75), ((), 0.0), ((9,), 40.0)]:
        yield _sixteenths(make, *shape), tensor([0.125]), tensor([zero_point]), -8, 7, 0.25


@samples("_fake_quantize_learnable_per_tensor_affine.default")
def learnable_per_tensor(make):
    return (call(*arguments) for arguments in _learnable_tensors(make))


@samples("_fake_quantize_learnable_per_tensor_affine_backward.default", dtypes=FP32)
def learnable_per_tensor_backward(make):
    for x, *others in _learnable_tensors(make):
        yield call(_sixteenths(make, *x.shape), x, *others)
    yield call(make(3), make(3), tensor([0.5]), tensor([2.0]), 1, 7)


@samples("_fake_quantize_learnable_per_channel_affine.default")
def learnable_per_channel(make):
    return (call(*arguments, -8, 7, 0.25) for arguments in _channels(make, torch.float32))


@samples("_fake_quantize_learnable_per_channel_affine_backward.default", dtypes=FP32)
def learnable_per_channel_backward(make):
    for x, *others in _channels(make, torch.float32):
        yield call(_sixteenths(make, *x.shape), x, *others, -8, 7, 0.25)
