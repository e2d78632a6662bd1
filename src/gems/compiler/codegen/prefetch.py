"""Keeps memory busy while a kernel computes.

A kernel such as softmax makes several passes over one row. Only the first reads memory and only the last
writes it, so the passes that compute the most prefetch for those two:

- the lines that will be stored to, in the costliest pass before the last;
- the lines after the row, which the next program usually reads, in the costliest pass after the first.

A kernel that reduces in one pass prefetches a little ahead of its loads, because the CPU's own prefetcher
stops at the end of each page.
"""

from ..ir import Op, lane_axis
from ..optimisations import Optimisation
from ..schedule import Nest
from .context import Context

# In bytes: far enough to cover memory's latency, and short beside a row.
_LEAD = 1024


def accesses_to_prefetch(context: Context, nest: Nest) -> dict[Op, int]:
    """Each with how many bytes ahead."""
    if Optimisation.PREFETCH not in context.enabled:
        return {}
    schedule, storage = context.schedule, context.storage
    steps = schedule.steps[storage.order.region_of[nest.statements[0]]]
    passes = [step for step in steps if isinstance(step, Nest) and step.shape == nest.shape]

    def accesses(kind: str, among: list[Nest]) -> list[Op]:
        ops = schedule.evaluated_ops([op for each in among for op in each.statements])
        alike = (op for op in ops if op.name == kind and op.operands[0].shape == nest.shape)
        found = (op for op in alike if is_addressable(context, op))
        return sorted(found, key=storage.order.position.__getitem__)

    def cost(each: Nest) -> int:
        return sum(map(storage.costs.of, schedule.evaluated_ops(each.statements)))

    if len(passes) == 1:
        axis = lane_axis(nest.shape)
        reduces = any(op.name == "reduce" and op.attributes["axis"] == axis for op in nest.statements)
        return dict.fromkeys(accesses("load", passes), _LEAD) if reduces else {}
    if sum(size > 1 for size in nest.shape) != 1:
        return {}
    ahead: dict[Op, int] = {}
    if nest is max(passes[1:], key=cost):
        ahead |= {op: op.result.numel * op.result.element.size for op in accesses("load", passes[:1])}
    if nest is max(passes[:-1], key=cost):
        ahead |= dict.fromkeys(accesses("store", passes[passes.index(nest) + 1 :]), 0)
    return ahead


def is_addressable(context: Context, access: Op) -> bool:
    """Whether its pointers are a formula of scalars that have been computed by now."""
    behind = context.schedule.lazy_ops_behind(access.operands[0])
    sources = {value for op in behind for value in op.operands if value.op not in behind}
    is_formula = bool(behind) and not any(op.name == "load" or op.regions for op in behind)
    return is_formula and sources <= context.scalars.keys()
