"""What GradScaler calls."""

import math

import torch

from tests.support import tensor

from . import call, samples


@samples("_amp_foreach_non_finite_check_and_unscale_.default")
def gradients(make):
    for found, inverse, last in [(0.0, 0.3, 1), (0.0, 1.0, math.nan), (0.0, 2.0, -math.inf), (1.0, 0.5, 1)]:
        grads = [make(9001), make(48, 160).t(), make(), make(7, 6)[:, ::2], make(4100)]
        grads[-1][-1] = last
        yield call(grads, tensor([found]), tensor(inverse))
    yield call([make(0), make(3)], tensor([0.0]), tensor(2.0))
    yield call([make(3)], tensor([0.0, 0.0]), tensor(2.0))


@samples("_amp_update_scale_.default", dtypes=[torch.float32])
def scales(make):
    """A good step, one that is due to grow, one that would grow to infinity, and overflows."""
    for scale, steps, found in [(3.7, 0, 0.0), (3.7, 4, 0.0), (3e38, 4, 0.0), (3.7, 4, 2.0), (3.7, 1, 1.0)]:
        yield call(tensor(scale), tensor(steps, torch.int32), tensor([found]), 1.7, 0.3, 5)
    yield call(tensor(1.0), tensor(0), tensor(0.0), 2.0, 0.5, 5)
