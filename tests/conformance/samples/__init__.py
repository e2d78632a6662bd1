"""Samples for what torch's OpInfos do not reach: one module here for each family of ops.

    @samples("native_layer_norm.default")
    def wide_rows(make):
        yield call(make(3, 5000), [5000], make(5000), None, 1e-5)

A sample has the overload's own arguments, and serves the op's other forms (in place, out=) too.
"""

import functools
import importlib
import pkgutil
from collections import defaultdict

import torch

from tests.support import Maker

from ..calls import DTYPES, FLOATS, INTEGERS, Call, overload, stem

__all__ = ["DTYPES", "FLOATS", "INTEGERS", "call", "samples"]

_generators = defaultdict(list)


def call(*args, **kwargs):
    return args, kwargs


def samples(*names, dtypes=FLOATS):
    """Declare a generator of `call(...)`s for these overloads. It gets a `Maker` for each dtype in turn."""

    def declare(generator):
        for name in names:
            _generators[stem(name)].append((name, dtypes, generator))
        return generator

    return declare


@functools.cache
def _import_all():
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


def written_calls(op_stem, dtype):
    _import_all()
    calls = []
    for name, dtypes, generator in _generators[op_stem]:
        if dtype in dtypes and overload(name):
            torch.manual_seed(0)
            calls += [Call.bind(overload(name), args, kwargs) for args, kwargs in generator(Maker(dtype))]
    return calls
