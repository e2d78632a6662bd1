"""Runs one random kernel in numpy and compiled, and compares all of memory."""

import numpy as np
import torch
import triton

from .. import sources, targets
from . import model
from .generator import FLOATS, SLAB, Generator


@triton.jit
def quotient(x, y):
    return x // y


@triton.jit
def remainder(x, y):
    return x % y


class Trial:
    """One seed's kernel and arguments, and what numpy makes of them."""

    def __init__(self, seed, operand=None, other=2):
        generator, random = Generator(seed, operand, other), np.random.default_rng(seed)
        programs = int(random.integers(1, 4))
        self.grid = (programs,)
        self.scalars = [int(random.integers(*bounds)) for bounds in ((0, 71), (1, 4), (0, 4))]
        self.initial = [
            (random.integers(-60, 60, programs * SLAB) / (8 if dtype in FLOATS else 1))
            .astype(dtype if dtype in FLOATS else np.int64)
            .astype(dtype)
            for dtype in [*generator.dtypes, "float64"]
        ]
        may_overlap = generator.dtypes[0] == generator.dtypes[1] and random.random() < 0.6
        self.shift = int(random.integers(0, 10)) if may_overlap else None  # Of the second array in the first.
        self.kernel = sources.jit(generator.source, quotient=quotient, remainder=remainder)
        self.story = f"seed {seed}, {generator.dtypes}, {self.scalars}\n{generator.source}"

        self.expected = [array.copy() for array in self.initial]
        pointers = [model.Pointer(array, np.int64(0)) for array in self.expected]
        if may_overlap:
            pointers[1] = pointers[0] + self.shift
        model.run(generator.source, programs, [*pointers, *map(np.int32, self.scalars)])

    def check(self, launch, variant="as usual"):
        actual = [torch.from_numpy(array.copy()) for array in self.initial]
        tensors = list(actual)
        if self.shift is not None:
            tensors[1] = tensors[0][self.shift :]
        launch(self.kernel, self.grid, *tensors, *self.scalars)
        for position, (tensor, array) in enumerate(zip(actual, self.expected, strict=True)):
            if not np.array_equal(tensor.numpy(), array, equal_nan=True):
                story = f"argument {position}, compiled {variant}, {self.story}"
                np.testing.assert_array_equal(tensor.numpy(), array, story)

    def check_without(self, optimisations, isa=targets.HOST):
        def launch(kernel, grid, *arguments):
            targets.run(*targets.lower(isa, kernel, grid, *arguments, enabled=~optimisations), grid)

        self.check(launch, f"without {optimisations}")


def try_seed(seed, launch=sources.launch):
    Trial(seed).check(launch)
