"""Runs one random kernel both ways, and compares all of memory."""

import numpy as np
import torch
import triton

from .. import sources
from . import model
from .generator import FLOATS, SLAB, Generator


@triton.jit
def quotient(x, y):
    return x // y


@triton.jit
def remainder(x, y):
    return x % y


def try_seed(seed, launch=sources.launch):
    generator, random = Generator(seed), np.random.default_rng(seed)
    programs = int(random.integers(1, 4))
    scalars = [int(random.integers(*bounds)) for bounds in ((0, 71), (1, 4), (0, 4))]
    expected = [
        (random.integers(-60, 60, programs * SLAB) / (8 if dtype in FLOATS else 1))
        .astype(dtype if dtype in FLOATS else np.int64)
        .astype(dtype)
        for dtype in [*generator.dtypes, "float64"]
    ]
    actual = [torch.from_numpy(array.copy()) for array in expected]
    pointers, tensors = [model.Pointer(array, np.int64(0)) for array in expected], list(actual)
    if generator.dtypes[0] == generator.dtypes[1] and random.random() < 0.6:
        shift = int(random.integers(0, 10))
        pointers[1], tensors[1] = pointers[0] + shift, tensors[0][shift:]

    model.run(generator.source, programs, [*pointers, *map(np.int32, scalars)])
    kernel = sources.jit(generator.source, quotient=quotient, remainder=remainder)
    launch(kernel, (programs,), *tensors, *scalars)
    for position, (tensor, array) in enumerate(zip(actual, expected, strict=True)):
        if not np.array_equal(tensor.numpy(), array, equal_nan=True):
            story = f"seed {seed}, argument {position}, {generator.dtypes}, {scalars}\n{generator.source}"
            np.testing.assert_array_equal(tensor.numpy(), array, story)
