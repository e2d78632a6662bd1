"""Turns a graph's plan, whose sizes may be symbolic, into a function for the sizes of one call."""

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch

from ..backends.backend import Backend
from ..backends.launching import PackedCall
from ..backends.nvidia import NVIDIA
from ..meta.symbolic import SymInt, Trace, identity_of, value_of
from ..plan.native import sizes
from ..plan.python_runner import PythonRunner
from ..runtime import batches, native
from ..runtime.libraries import packed_function
from .cuda_graphs import FEWEST_LAUNCHES, Replayer
from .layouts import Layout
from .planning import GraphPlan


class Instance(NamedTuple):
    run: Callable[..., Sequence[Any]]  # Takes the list of inputs, and the workspace.
    workspace_bytes: int
    layouts: list[Layout]
    template: "Template"


class _Runner(PythonRunner):
    """Leaves sizes in the function's globals, where they can be replaced. Equal ones share a name."""

    def __init__(self, backend: Backend, device: torch.device) -> None:
        super().__init__(backend, argument_count=2)
        self.device = device
        self.headers: dict[str, Sequence[int]] = {}
        self.symbolic: dict[Hashable, str] = {}

    def _packed_call(self, call: PackedCall) -> str:
        if self.backend is not NVIDIA or batches.entry_count(call.header) < FEWEST_LAUNCHES:
            return super()._packed_call(call)
        replayer = self._bind(Replayer(packed_function(call.function), self.device))
        return f"{replayer}({self._bind_header(call.header)}, {self._block((), call.values)})"

    def _bind_header(self, words: Sequence[int]) -> str:
        name = super()._bind(struct.pack(f"={len(words)}q", *map(value_of, words)))
        self.headers[name] = words
        return name

    def _bind(self, value: object) -> str:
        if not any(_sizes_in(value)):
            return super()._bind(value)
        if (key := _key_of(value)) not in self.symbolic:
            self.symbolic[key] = super()._bind(value)
        return self.symbolic[key]


class _Header(NamedTuple):
    """A batch's words, some of which come from the trace's registers."""

    words: np.ndarray
    places: np.ndarray
    registers: np.ndarray


class Template:
    def __init__(self, plan: GraphPlan, backend: Backend, trace: Trace) -> None:
        runner = _Runner(backend, plan.plan.device)
        function: Any = runner.function(plan.plan)
        self.outcomes = plan.outcomes
        self._code, self._scope = function.__code__, runner.scope
        self._symbolic = {name: runner.scope[name] for name in runner.symbolic.values()}
        self._workspace_bytes = plan.workspace_bytes
        self._layouts = list({_key_of(each.layout): each.layout for each in plan.checked}.values())
        keys = list(map(_key_of, self._layouts))
        # Each with the place of its layout among an instance's, of which there are few.
        self.checked = [(each, keys.index(_key_of(each.layout))) for each in plan.checked]
        varying = [*self._symbolic.values(), *runner.headers.values(), plan.workspace_bytes, self._layouts]
        program, self._renamed = trace.program(size for (size,) in _sizes_in(varying))
        self._program = np.array(program, np.int64).reshape(-1, 3)
        self._headers = {}
        for name, words in runner.headers.items():
            if places := [k for k, word in enumerate(words) if type(word) is SymInt]:
                registers = [self._renamed[words[k].register] for k in places]  # type: ignore[attr-defined]
                self._headers[name] = _Header(
                    np.frombuffer(self._scope[name], np.int64), np.array(places), np.array(registers)
                )

    def instance(self, inputs: Sequence[int]) -> Instance | None:
        """None unless these sizes pass the trace's guards."""
        given, registers = np.array(inputs, np.int64), np.empty(len(self._program), np.int64)
        if len(registers) and not _evaluator()(
            self._program.ctypes.data, len(registers), given.ctypes.data, registers.ctypes.data
        ):
            return None

        def fill(value: Any) -> Any:
            if type(value) is SymInt:
                return registers.item(self._renamed[value.register])
            return tuple(map(fill, value)) if isinstance(value, tuple | list) else value

        scope = self._scope | {name: fill(value) for name, value in self._symbolic.items()}
        for name, header in self._headers.items():
            words = header.words.copy()
            words[header.places] = registers[header.registers]
            scope[name] = words.tobytes()
        layouts = [Layout(*fill(each)) for each in self._layouts]
        return Instance(FunctionType(self._code, scope), fill(self._workspace_bytes), layouts, self)


def _sizes_in(value: Any) -> Iterator[tuple[SymInt]]:
    """Each in a tuple: the truth of a size itself would leave a guard."""
    if type(value) is SymInt:
        yield (value,)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _sizes_in(item)


def _key_of(value: Any) -> Hashable:
    return ("sizes", *map(_key_of, value)) if isinstance(value, tuple | list) else identity_of(value)


@cache
def _evaluator() -> Callable[..., int]:
    return native.load(sizes.evaluate).function(sizes.evaluate)
