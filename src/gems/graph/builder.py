"""The builder of a graph's plan. It holds back the templates' calls, and knows the ops of each step."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..backends.backend import Backend
from ..meta.array import Array, Buffer, Strides
from ..plan.builder import Builder
from ..plan.memory import buffers_of
from ..plan.steps import Allocate, Launch, Step, TorchCall
from ..plan.values import buffers_in
from .kernels import Kernel, kernel_for
from .layouts import Layout
from .sizes import Sizes

Work = Step | Kernel


class GraphBuilder(Builder):
    steps: list[Any]  # `Work`, until `launch_kernels`.

    def __init__(self, backend: Backend, device: torch.device, sizes: Sizes, *, fuses: bool) -> None:
        super().__init__(backend, device)
        self.sizes, self.fuses = sizes, fuses
        self.ops: dict[Step, list[str]] = {}
        # For a result of torch's: the written arguments of which it may be a view.
        self.bases: dict[Buffer, set[Buffer]] = {}

    def suits_kernels(self, value: Any) -> bool:
        """Whether it is a tensor that an array can stand for."""
        if not isinstance(value, torch.Tensor) or value.is_nested or value.is_complex() or value.is_quantized:
            return False
        is_plain = value.device == self.device and value.layout == torch.strided
        return is_plain and value.dtype not in self.backend.missing_dtypes

    def add_tensor(self, buffer: Buffer, layout: Layout) -> Array:
        """`add_buffer` for any dtype. A planner declines those that it does not take."""
        self.layouts[buffer] = Array(buffer, layout.shape, Strides(layout.strides), layout.dtype)
        return self.layouts[buffer]

    def call_template(self, template: Callable[..., None], *arguments: Any, **named: Any) -> None:
        if self.fuses and (kernel := kernel_for(template, *arguments, **named)):
            kernel.unfused = partial(template, *arguments, **named)
            self.steps.append(kernel)
        else:
            template(*arguments, **named)

    def guard_storage_size(self, argument: Array, size: int, reason: str) -> None:
        """Inside a graph nobody sees the storage round a result."""

    @contextmanager
    def working_for(self, ops: list[str], writes: Iterable[Buffer] = ()) -> Iterator[set[Buffer]]:
        """Labels the block's steps, or drops them if it raises. The set gets the buffers that they make."""
        first_step, first_guard, allocated = len(self.steps), len(self.guards), set[Buffer]()
        try:
            yield allocated
        except BaseException:
            del self.steps[first_step:], self.guards[first_guard:]
            raise
        steps, self.steps[first_step:] = self.steps[first_step:], []
        allocated |= {step.buffer for step in steps if isinstance(step, Allocate)}
        writable = allocated.union(writes)
        for step in steps:
            if isinstance(step, Launch):  # For a GPU it names every temporary, also those of other ops.
                step = replace(step, writes=[each for each in step.writes if each in writable])
            if isinstance(step, Kernel):
                step.ops = ops
            elif isinstance(step, Allocate):
                continue  # Scheduling allocates what is still in use after fusion.
            else:
                self.ops[step] = ops
            self.steps.append(step)

    def launch_kernels(self, work: Iterable[Work]) -> None:
        """Makes `work` the plan's steps."""
        self.steps, self.fuses = [], False
        for each in work:
            if isinstance(each, Kernel):
                with self.working_for(
                    each.ops, [*each.writes, *buffers_in(each.product and each.product.out)]
                ):
                    each.launch()
            else:
                self.steps.append(each)

    def reads_of(self, work: Work) -> set[Buffer]:
        reads = set(work.reads if isinstance(work, Kernel) else buffers_of(work))
        if isinstance(work, Launch):
            reads.update(buffers_in([each.source for each in work.executable.values]))
        return reads.union(*(self.bases[each] for each in reads & self.bases.keys()))

    def writes_of(self, work: Work) -> set[Buffer]:
        if isinstance(work, Kernel | Launch):
            return set(work.writes)
        return {*work.results, *work.writes} if isinstance(work, TorchCall) else set(buffers_of(work))
