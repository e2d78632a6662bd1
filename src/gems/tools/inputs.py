"""Example inputs for an op, which the tuner and the benchmarks share."""

import math
import os
from functools import cache
from typing import Any

import torch

import gems

from ..interop.torch_internals import Overload, arguments_of, is_mutating, schema_of
from .shapes import Shape


class Maker:
    """`make(3, 4)` is a tensor of normal numbers, in the dtype and on the device under test."""

    def __init__(self, dtype: torch.dtype, device: torch.device, seed: int = 0) -> None:
        self.dtype, self.device = dtype, device
        self.generator = torch.Generator(device).manual_seed(seed)

    def __call__(self, *shape: int) -> torch.Tensor:
        if not self.dtype.is_floating_point:
            return self.indices(2 if self.dtype == torch.bool else 100, *shape).to(self.dtype)
        return self._empty(shape, self.dtype).normal_(generator=self.generator)

    def positive(self, *shape: int) -> torch.Tensor:
        """Numbers inside the domain of nearly every function."""
        if not self.dtype.is_floating_point:
            return (self.indices(7, *shape) + 1).to(self.dtype)
        return self._empty(shape, self.dtype).uniform_(0.1, 0.9, generator=self.generator)

    def indices(self, limit: int, *shape: int) -> torch.Tensor:
        return self._empty(shape, torch.int64).random_(limit, generator=self.generator)

    def mask(self, *shape: int) -> torch.Tensor:
        return self._empty(shape, torch.uint8).random_(2, generator=self.generator).bool()

    def _empty(self, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
        # Linux grants such an allocation, and kills the process when it is touched.
        size, memory = (
            math.prod(shape) * dtype.itemsize,
            os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        )
        if self.device.type == "cpu" and size > memory // 8:
            raise MemoryError(f"an input of {size / 2**30:,.1f} GiB is too large for this machine")
        return torch.empty(shape, dtype=dtype, device=self.device)


@cache
def pointwise_overloads() -> dict[str, Overload]:
    """The functional pointwise overloads that gems registers, by name: "add.Tensor", "erf.default"."""
    with gems.use_gems(force=True):
        names = gems.registered_ops()
    found = {}
    for name in sorted(names):
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet, None), overload, None)
        if isinstance(op, Overload) and torch.Tag.pointwise in op.tags and not is_mutating(op):
            found[name] = op
    return found


def pointwise_overload(name: str) -> Overload | None:
    """For a bare name, the overload with the most tensor operands."""
    matches = [op for key, op in pointwise_overloads().items() if name in (key.lower(), key.split(".")[0])]
    return max(matches, key=lambda op: schema_of(op).count("Tensor"), default=None)


def pointwise_arguments(op: Overload, make: Maker, *shape: int) -> list[Any]:
    """A value for each positional parameter that has no default, read from the op's schema."""
    scalar = 0.5 if make.dtype.is_floating_point else 2
    plain: dict[str, Any] = {"number": scalar, "float": 0.5, "int": 2, "bool": False}
    arguments: list[Any] = []
    for parameter in arguments_of(op):
        kind = str(parameter.type).removeprefix("Optional[").removesuffix("]")
        if parameter.kwarg_only or (parameter.has_default_value() and parameter.name not in ("min", "max")):
            break
        if parameter.name in ("condition", "mask"):
            arguments.append(make.mask(*shape))
        elif kind == "Tensor":
            arguments.append(make.positive() if parameter.name == "value" else make.positive(*shape))
        else:
            arguments.append(plain.get(kind))
    return arguments
