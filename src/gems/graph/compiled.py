"""One graph, as AOTAutograd calls it: finds or makes the plan for the call's sizes, and runs it."""

import copy
import sys
import warnings
from collections import Counter, OrderedDict, deque
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ..backends.selection import backend_for
from ..compiler import checking
from ..dispatch.failures import require_compiler, warn_of_failure
from ..dispatch.recording import Outcome, recorders
from ..interop.torch_internals import tree_leaves
from ..meta.declining import Declined, decline, require
from ..meta.symbolic import Trace
from ..plan.builder import launcher_of
from ..plan.python_runner import Stale
from ..runtime.errors import KernelAssertionError
from ..runtime.interruptions import reraise_if_foreign
from ..runtime.locks import compiling
from ..runtime.roomy_stack import on_roomy_stack
from ..warning import KernelWarning
from .constants import Constants, fold_constants
from .freezing import freeze
from .instances import Instance, Template
from .layouts import conformed
from .nodes import example_of, is_view, name_of_op
from .options import Options
from .patterns import rewrite
from .planning import GraphPlanning
from .sizes import Sizes, sources_of
from .workspaces import Workspaces

_MOST_TEMPLATES, _MOST_INSTANCES = 32, 64


class CompiledGraph:
    """`kind` is "inference", "forward" or "backward". The `static` inputs are parameters and buffers."""

    def __init__(self, module: GraphModule, kind: str, options: Options, static: frozenset[int]) -> None:
        self._original, self._kind, self._options = module, kind, options
        self._templates: deque[Template] = deque(maxlen=_MOST_TEMPLATES)
        self._instances: OrderedDict[tuple[int, ...], Instance] = OrderedDict()
        self._constants: Constants | None = None
        self._why_left_to_torch: str | None = None
        try:
            self._prepare(static)
        except Declined as declined:
            self._leave_to_torch(declined.reason)

    def _prepare(self, static: frozenset[int]) -> None:
        self._sources = sources_of(self._original.graph)
        device = _device_of(self._original)
        try:
            backend = backend_for(device)
        except ValueError:
            decline(f"no kernels for {device.type}")
        if backend.has_private_format:  # Any op that is left to torch may give its result in one.
            decline(f"{device.type} has private memory formats")
        module = GraphModule(self._original, copy.deepcopy(self._original.graph))
        rewrite(module.graph)
        if self._options.freeze and self._kind == "inference":
            freeze(module.graph, static, backend)
            self._constants = fold_constants(module, static)
            static |= self._constants.positions
        self._planning = GraphPlanning(
            module, backend, device, self._options.policy, static, self._kind == "backward"
        )
        self._workspaces = Workspaces.on(backend, device)

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        if self._why_left_to_torch:
            return self._run_in_torch(arguments, self._why_left_to_torch)
        count = len(arguments)
        if self._constants:
            arguments += self._constants.of(arguments)
        key = tuple([source.read(arguments) for source in self._sources.values()])
        try:
            return self._run(key, arguments)
        except (Declined, KernelAssertionError) as error:
            reason = error.reason if isinstance(error, Declined) else "invalid value"
            if self._kind == "backward" and any(each is None for each in arguments):  # Already freed.
                raise RuntimeError(f"gems cannot finish this backward pass: {reason}") from error
        return self._run_in_torch(arguments[:count], reason)

    def _run(self, key: tuple[int, ...], arguments: list[Any]) -> Sequence[Any]:
        while True:
            try:
                return self._run_instance(
                    self._instances.get(key) or self._new_instance(key, arguments), arguments
                )
            except Stale:  # One of torch's settings has changed.
                self._forget_plans()

    def _run_instance(self, instance: Instance, arguments: list[Any]) -> Sequence[Any]:
        for (position, _, may_copy), place in instance.template.checked:
            arguments[position] = conformed(arguments[position], instance.layouts[place], may_copy=may_copy)
        workspace = self._workspaces.take(instance.workspace_bytes)
        results = instance.run(arguments, workspace)
        self._workspaces.give_back(workspace)
        arguments.clear()
        if recorders:
            _record(instance.template.outcomes)
        return results

    def _run_in_torch(self, arguments: list[Any], reason: str) -> Sequence[Any]:
        """For torch's result, or its error."""
        if recorders:
            calls = (node for node in self._original.graph.nodes if node.op == "call_function")
            _record(Counter(Outcome(name_of_op(each.target), reason) for each in calls if not is_view(each)))
        return self._original(*arguments)

    def _forget_plans(self) -> None:
        with compiling():
            self._templates.clear()
            self._instances.clear()

    def _new_instance(self, key: tuple[int, ...], arguments: list[Any]) -> Instance:
        require_compiler()
        with compiling():
            instance = next(filter(None, (each.instance(key) for each in self._templates)), None)
            if not instance:
                self._templates.appendleft(self._new_template(key, arguments))
                instance = self._templates[0].instance(key)
            assert instance
            self._instances[key] = instance
            if len(self._instances) > _MOST_INSTANCES:
                self._instances.popitem(last=False)
        return instance

    @on_roomy_stack
    def _new_template(self, key: tuple[int, ...], arguments: list[Any]) -> Template:
        """Each attempt asks less of the planners than the one before."""
        require(all(type(size) is int for size in key), "a symbolic float")
        # Only a launch that is made of plain words can be given other sizes.
        is_packed = launcher_of(self._planning.backend).makes_packed_calls and not checking.is_requested()
        for is_symbolic in (True, False) if is_packed and key else (False,):
            try:
                return self._plan(key, arguments, is_symbolic=is_symbolic, fuses=True)
            except Exception as error:
                reraise_if_foreign(error)
                failure = error
        if not isinstance(failure, Declined):
            cause: BaseException = failure
            while cause.__cause__:  # Triton wraps an error once for each function that it was compiling.
                cause = cause.__cause__
            message = f"gems runs a graph without fusing it: {type(cause).__name__}: {cause}"
            warnings.warn(message, KernelWarning, stacklevel=1)
        try:
            return self._plan(key, arguments, is_symbolic=False, fuses=False)
        except Exception as error:
            self._leave_to_torch(warn_of_failure("a whole graph", error))
            decline(str(self._why_left_to_torch))

    def _plan(
        self, key: tuple[int, ...], arguments: list[Any], *, is_symbolic: bool, fuses: bool
    ) -> Template:
        trace = Trace()
        values = _traced(key, trace)
        sizes = Sizes(dict(zip(self._sources, values if is_symbolic else map(int, values), strict=True)))
        plan = self._planning.plan(arguments, sizes, fuses=fuses)
        self._print(plan.description)
        return Template(plan, self._planning.backend, trace)

    def _leave_to_torch(self, reason: str) -> None:
        self._why_left_to_torch = reason
        self._print(f"all left to torch: {reason}")

    def _print(self, text: str) -> None:
        if self._options.print_plan:
            print(f"gems: {self._kind} graph: {text}", file=sys.stderr)


def _traced(key: tuple[int, ...], trace: Trace) -> list[Any]:
    """Equal sizes share a symbol, under a guard: to Dynamo each layer's cache has a length of its own."""
    first: dict[int, Any] = {}
    for number, size in enumerate(key):
        symbol = trace.input(number, size)
        require(first.setdefault(size, symbol) == symbol)
    return [first[size] for size in key]


def _device_of(module: GraphModule) -> torch.device:
    """The graph's first accelerator, or else the CPU. Ops on any other device are left to torch."""
    examples = (each for node in module.graph.nodes for each in tree_leaves(example_of(node)))
    devices = (each.device for each in examples if isinstance(each, torch.Tensor))
    return next((each for each in devices if each.type != "cpu"), torch.device("cpu"))


def _record(outcomes: Counter[Outcome]) -> None:
    for recorder in recorders:
        for outcome, calls in outcomes.items():
            recorder(*outcome, calls)
