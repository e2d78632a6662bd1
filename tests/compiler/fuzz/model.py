"""The part of `triton.language` that random kernels use, in numpy: the same source runs on both."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np


@dataclass
class Pointer:
    memory: np.ndarray
    offsets: np.ndarray

    def __add__(self, offsets):
        return Pointer(self.memory, self.offsets + np.asarray(offsets, np.int64))


def _selected(pointer, mask, values):
    offsets, mask, values = np.broadcast_arrays(pointer.offsets, mask, values)
    assert (offsets[mask] >= 0).all(), "the generator made a negative offset"
    return offsets[mask], mask, values


def load(pointer, mask=True, other=0):
    offsets, mask, others = _selected(pointer, mask, other or 0)
    block = others.astype(pointer.memory.dtype)
    block[mask] = pointer.memory[offsets]
    return block


def store(pointer, value, mask=True):
    offsets, mask, values = _selected(pointer, mask, value)
    assert len(np.unique(offsets)) == len(offsets), "the generator made two lanes store to one place"
    pointer.memory[offsets] = values[mask]


def atomic_add(pointer, values, mask=True):
    offsets, mask, values = _selected(pointer, mask, values)
    np.add.at(pointer.memory, offsets, values[mask])


def cumsum(x, axis, reverse):
    turn = partial(np.flip, axis=axis) if reverse else np.asarray
    return turn(np.cumsum(turn(x), axis, x.dtype))


def run(source, programs, arguments):
    tl = SimpleNamespace(
        **{name: np.dtype(name) for name in "int8 int16 int32 int64 uint8 uint32".split()},
        **{name: np.dtype(name) for name in "float16 float32 float64".split()},
        load=load, store=store, atomic_add=atomic_add, cumsum=cumsum,
        arange=partial(np.arange, dtype=np.int32), cast=lambda x, dtype: np.asarray(x).astype(dtype),
        where=np.where, abs=np.abs, maximum=np.fmax, minimum=np.fmin,
        sum=lambda x, axis: x.sum(axis, x.dtype), max=np.fmax.reduce, min=np.fmin.reduce, argmax=np.argmax,
        permute=np.transpose, reshape=np.reshape, broadcast_to=np.broadcast_to, expand_dims=np.expand_dims,
        join=lambda x, y: np.stack([x, y], -1), split=lambda x: (x[..., 0], x[..., 1]),
        gather=np.take_along_axis, full=np.full,
        dot=lambda a, b, c, out_dtype: a.astype(out_dtype) @ b.astype(out_dtype) + c,
        bfloat16=np.dtype("float32"),  # It only ever holds values of eight bits.
    )  # fmt: skip
    scope = {"tl": tl, "triton": SimpleNamespace(jit=lambda function: function), "remainder": np.fmod}
    scope["quotient"] = lambda x, y: (x - np.fmod(x, y)) // y
    exec(source, scope)
    for program in range(programs):
        tl.program_id = lambda axis, program=program: np.int32(program)
        with np.errstate(all="ignore"):
            scope["kernel"](*arguments)
