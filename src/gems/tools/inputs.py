"""Example inputs for an op, and a check of its result: what the tuner and the benchmarks share."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

import gems

from ..torch_internals import Overload, arguments_of, is_mutating, schema_of, tree_leaves, tree_map_only
from .shapes import Shape

_TOLERANCES = {torch.float64: 1e-10, torch.float32: 5e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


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


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def bytes_moved(*trees: Any) -> int:
    """The least memory traffic for these inputs and outputs: each element once."""
    tensors = {tensor.data_ptr(): tensor for tensor in tensors_in(trees)}.values()
    return sum(min(t.numel() * t.element_size(), t.untyped_storage().nbytes()) for t in tensors)


def snapshot(result: Any) -> list[torch.Tensor]:
    """A copy that a later call cannot overwrite."""
    return [tensor.detach().clone() for tensor in tensors_in(result)]


def mismatch(actual: Any, call: Callable[..., Any], arguments: Sequence[Any]) -> str | None:
    """Why `actual` is not what `call` gives, if it is not. Call this with gems disabled.

    Where stock torch is itself far from its result in a wider dtype, gems may be twice as far.
    """
    ours, theirs = tensors_in(actual), tensors_in(call(*arguments))
    if [(t.shape, t.dtype) for t in ours] != [(t.shape, t.dtype) for t in theirs]:
        return "the shape or dtype differs from the reference"
    for position, (got, expected) in enumerate(zip(ours, theirs, strict=True)):
        tolerance = _TOLERANCES.get(got.dtype, 0.0)
        if (error := relative_error(got, expected)) <= tolerance:
            continue
        if got.is_floating_point() and math.isfinite(error):
            precise = tensors_in(call(*tree_map_only(torch.Tensor, _widened, arguments)))[position]
            if relative_error(got, precise) <= max(tolerance, 2 * relative_error(expected, precise)):
                continue
        cause = f"a relative error of {error:.2g}" if math.isfinite(error) else "other values"
        return f"output {position} has {'NaN' if got.isnan().any() and math.isinf(error) else cause}"
    return None


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest error of an element, relative to its size plus the typical size."""
    if torch.equal(actual, expected):
        return 0.0
    if not expected.is_floating_point():
        return math.inf
    wide = torch.promote_types(expected.dtype, torch.float32)
    actual, expected = actual.detach().to(wide), expected.detach().to(wide)
    size = expected.abs().nan_to_num(0.0, 0.0)
    errors = (actual - expected).abs() / (size + size.mean())
    errors = errors.masked_fill((actual == expected) | (actual.isnan() & expected.isnan()), 0.0)
    return float(errors.nan_to_num(math.inf, math.inf).max())


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    wider = torch.float32 if tensor.element_size() < 4 else torch.float64
    return tensor.detach().to(wider).requires_grad_(tensor.requires_grad)
