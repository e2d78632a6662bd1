"""A graph's plan as text."""

from collections.abc import Iterator

from ..meta.symbolic import value_of
from ..plan.steps import Launch, TorchCall
from .scheduling import Batch, Schedule


def describe(schedule: Schedule) -> str:
    batches = [each for each in schedule.parts if isinstance(each, Batch)]
    steps = schedule.builder.steps
    summary = (
        f"launches {sum(isinstance(each, Launch) for each in steps)}, native calls {len(batches)}, "
        f"ops left to torch {sum(isinstance(each, TorchCall) for each in steps)}, "
        f"workspace {value_of(schedule.workspace_bytes):,} bytes"
    )
    return "\n".join([summary, *_lines(schedule)])


def _lines(schedule: Schedule) -> Iterator[str]:
    for step in schedule.builder.steps:
        kind = (
            step.name.lstrip("_")
            if isinstance(step, Launch)
            else "torch"
            if isinstance(step, TorchCall)
            else "host"
        )
        ops = (each.removesuffix(".default") for each in schedule.builder.ops[step])
        yield f"  {kind:<20} {', '.join(ops)}"
