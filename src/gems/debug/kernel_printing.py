"""Printing from inside a kernel, and at its launch."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from .printing import describe


@triton.constexpr_function
def _is_one(ids):
    return isinstance(ids, int)


@triton.jit
def _is_chosen(AXIS: tl.constexpr, IDS: tl.constexpr):
    program = tl.program_id(AXIS)
    if IDS is None:
        is_chosen = program >= 0
    elif _is_one(IDS):
        is_chosen = program == IDS
    else:
        is_chosen = program < 0
        for k in tl.static_range(len(IDS)):
            is_chosen |= program == IDS[k]
    return is_chosen


@triton.jit
def print_block(
    LABEL: tl.constexpr, value, pid0: tl.constexpr = 0, pid1: tl.constexpr = 0, pid2: tl.constexpr = 0
):
    """`tl.device_print` in chosen programs. For each axis give an id, a tuple of ids, or None for all."""
    if _is_chosen(0, pid0) & _is_chosen(1, pid1) & _is_chosen(2, pid2):
        tl.device_print(LABEL, value)


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, ...]
    # Parameters, then options such as num_warps. A tensor is described, not kept.
    arguments: dict[str, str]

    def __str__(self) -> str:
        lines = (f"  {name} = {value}" for name, value in self.arguments.items())
        return "\n".join([f"{self.kernel}, grid {self.grid}", *lines])


@contextlib.contextmanager
def show_launches() -> Iterator[list[Launch]]:
    """Prints and collects each `kernel[grid](...)` before it runs, with what autotuning chose."""
    launches: list[Launch] = []
    stock_run = triton.JITFunction.run

    def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not warmup:
            defaults = {p.name: p.default for p in kernel.params if p.has_default}
            given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            given |= {name: value for name, value in defaults.items() if name not in given}
            shown = {
                name: describe(v) if isinstance(v, torch.Tensor) else repr(v) for name, v in given.items()
            }
            launches.append(Launch(kernel.__name__, tuple(grid(given) if callable(grid) else grid), shown))
            print(launches[-1], flush=True)
        return stock_run(kernel, *args, grid=grid, warmup=warmup, **kwargs)

    triton.JITFunction.run = run
    try:
        yield launches
    finally:
        triton.JITFunction.run = stock_run
