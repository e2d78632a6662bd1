"""What can be tuned: an op of gems, or a kernel in a user's file."""

import inspect
import math
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ...userfiles import FileError, UserError
from ..inputs import Maker, pointwise_arguments, pointwise_overload
from ..shapes import Shape, format_shape
from .user_kernels import Kernel, is_tunable_twice, layers_of, tunable


@dataclass(frozen=True)
class Workload:
    call: Callable[..., Any]
    inputs: Callable[..., Sequence[Any]]  # (make, *shape) -> the arguments of `call`
    flops: Callable[..., int] = lambda *shape: 0
    kernel: Kernel | None = None  # a user's
    reference: Callable[..., Any] | None = None  # by default `call`, on stock torch or with its own tiles

    @property
    def is_op(self) -> bool:
        return self.kernel is None

    def check_shape(self, shape: Shape) -> None:
        signature = inspect.signature(self.inputs)
        try:
            signature.bind(None, *shape)
        except TypeError:
            wanted = " x ".join(list(signature.parameters)[1:])
            raise UserError(f"the shape must be {wanted}, not {format_shape(shape)}") from None


def _one(make: Maker, *shape: int) -> list[torch.Tensor]:
    return [make(*shape)]


def _along_rows(name: str) -> Workload:
    return Workload(lambda x: getattr(x, name)(-1), _one)


def _product(*shape: int) -> int:
    return 2 * math.prod(shape)


OPS = {
    "broadcast": Workload(lambda bias, p: bias.expand(p, -1).contiguous(), lambda make, p, d: [make(d), p]),
    "transpose": Workload(lambda x: x.T.contiguous(), lambda make, rows, columns: [make(rows, columns)]),
    "mm": Workload(torch.mm, lambda make, m, k, n: [make(m, k), make(k, n)], _product),
    "linear": Workload(F.linear, lambda make, m, k, n: [make(m, k), make(n, k)], _product),
    "addmm": Workload(torch.addmm, lambda make, m, k, n: [make(n), make(m, k), make(k, n)], _product),
    "bmm": Workload(torch.bmm, lambda make, b, m, k, n: [make(b, m, k), make(b, k, n)], _product),
    "layer_norm": Workload(F.layer_norm, lambda make, rows, d: [make(rows, d), (d,), make(d), make(d)]),
    "attention": Workload(
        partial(F.scaled_dot_product_attention, is_causal=True),
        lambda make, batch, heads, length, size: [make(batch, heads, length, size) for _ in "qkv"],
        lambda batch, heads, length, size: _product(batch, heads, length, length, size),
    ),
    **{name: _along_rows(name) for name in "sum mean var amax argmax cumsum softmax log_softmax".split()},
}


def find(target: str) -> Workload:
    path, _, kernel = target.rpartition(":")
    if path.endswith(".py"):
        return _from_file(path, kernel)
    if target.endswith(".py"):
        raise UserError(f"name the kernel too: {target}:KERNEL")
    if workload := OPS.get(target.lower()):
        return workload
    if op := pointwise_overload(target.lower()):
        return Workload(op, partial(pointwise_arguments, op))
    raise UserError(
        f"cannot tune {target!r}: name a pointwise op, file.py:kernel, or one of {', '.join(OPS)}"
    )


def _from_file(path: str, kernel: str) -> Workload:
    if not os.path.isfile(path):
        raise FileError(path, "no such file")
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    names = runpy.run_path(path, run_name="tuned_kernel")
    if not layers_of(names.get(kernel)):
        found = ", ".join(name for name, value in names.items() if layers_of(value)) or "none"
        raise FileError(path, f"{kernel!r} is not a @triton.jit function; those in the file: {found}")
    if not (callable(names.get("inputs")) and callable(names.get("run"))):
        raise FileError(
            path, "define `inputs(make, *shape)`, and `run(*inputs)`, which launches and returns the outputs"
        )
    if is_tunable_twice(tunable(names[kernel])):
        raise FileError(path, f"put @gems.tunable above all other decorators of {kernel}")
    flops = names.get("flops", lambda *shape: 0)
    return Workload(
        names["run"], names["inputs"], flops, kernel=names[kernel], reference=names.get("reference")
    )
