"""Makes the plan of a whole graph, for the sizes of one call and all others that lead the same way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from ..backends.backend import Backend
from ..backends.selection import get_torch_device_ctx
from ..dispatch.policy import Policy
from ..dispatch.recording import Outcome
from ..meta.array import ArgumentRef, Buffer
from ..plan.builder import active
from ..plan.memory import buffers_of, memory_guards
from ..plan.steps import Aligned, Guard, Launch, Plan
from ..plan.values import buffers_in
from .builder import GraphBuilder
from .fusion import fuse
from .lowering import CheckedInput, Lowering
from .printing import describe
from .scheduling import Schedule
from .sizes import Sizes


@dataclass(frozen=True)
class GraphPlan:
    plan: Plan
    workspace_bytes: int
    checked: list[CheckedInput]
    outcomes: Counter[Outcome]
    description: str


@dataclass(frozen=True)
class GraphPlanning:
    module: GraphModule
    backend: Backend
    device: torch.device
    policy: Policy
    trusted: frozenset[int]  # The inputs that are parameters, buffers or folded constants.
    is_backward: bool

    def plan(self, arguments: Sequence[Any], sizes: Sizes, *, fuses: bool) -> GraphPlan:
        builder = GraphBuilder(self.backend, self.device, sizes, fuses=fuses)
        token = active.set(builder)
        try:
            with get_torch_device_ctx(self.device):
                lowered = Lowering(self.module, builder, self.policy, self.trusted).run(arguments)
                kept = dict.fromkeys(buffers_in(lowered.results))
                builder.launch_kernels(fuse(builder, kept))
        finally:
            active.reset(token)

        # Torch can take over after a failed assertion only if the inputs are still there.
        keeps_inputs = not self.is_backward or builder.may_decline_late
        inputs = {each for step in builder.steps for each in buffers_of(step) if each.is_argument}
        schedule = Schedule(builder, kept, () if keeps_inputs else inputs)
        steps = schedule.steps()
        launched = (each for step in steps if isinstance(step, Launch) for each in step.reads)
        addressed = [each for each in dict.fromkeys(launched) if not each.is_temporary]
        guards = [*builder.guards, *self._memory_guards(builder, addressed)]
        settings, addressed = [*builder.settings.values()], [schedule.workspace, *addressed]
        plan = Plan(self.device, settings, None, builder.layouts, addressed, guards, steps, lowered.results)
        return GraphPlan(
            plan, schedule.workspace_bytes, lowered.checked, lowered.outcomes, describe(schedule)
        )

    def _memory_guards(self, builder: GraphBuilder, addressed: list[Buffer]) -> list[Guard]:
        """Parameters that are only read are not compared with what is written: there are too many."""
        trusted = {ArgumentRef(0, position) for position in self.trusted}
        read_only = [
            x for x in addressed if x.is_argument and x.origin in trusted and x not in builder.written
        ]
        others = [each for each in addressed if each not in read_only]
        weights = (
            [] if self.backend.is_cpu else [x for x in addressed if x.is_argument and x.origin in trusted]
        )
        return [
            *([Aligned("a weight that is no longer aligned", weights)] if weights else []),
            *memory_guards(builder.layouts, read_only, (), ()),
            *memory_guards(builder.layouts, others, builder.written, builder.may_coincide),
        ]
