"""Calls that are all overhead. On a GPU only the host's time counts."""

from functools import partial

import torch

from ..case import FLOAT32, Case, Shapes, at_least, one, two

Tiny = partial(Case, shapes=Shapes("4x8", "4x8"), target=at_least(1, 1 / 0.9), dtypes=FLOAT32, clock="host")

CASES = [
    Tiny("tiny_add", torch.add, two),
    Tiny("tiny_mul_scalar", lambda x: x * 2.0, one),
    Tiny("tiny_sum", torch.sum, one),
    Tiny("tiny_softmax", lambda x: x.softmax(-1), one),
]
