"""How long one program runs, roughly: enough to tell a launch that is worth waking threads for."""

import math

from ..ir import Region
from ..opset import CONTROL_FLOW, LOOPS
from .cost import Costs
from .steps import constant_of

# For a loop whose bounds are known only at run time.
_GUESSED_TRIPS = 16


def estimate_work(region: Region, costs: Costs) -> int:
    """In operations on single elements."""
    total = 0
    for op in region.ops:
        if op.name in CONTROL_FLOW:
            bounds = [constant_of(operand) for operand in op.operands[:3]] if op.name == "for" else []
            known = [bound for bound in bounds if bound is not None]
            trips = len(range(*known)) if len(known) == 3 and known[2] else _GUESSED_TRIPS
            total += (trips if op.name in LOOPS else 1) * sum(estimate_work(r, costs) for r in op.regions)
        elif op.name == "dot":
            total += op.result.numel * op.operands[0].shape[-1] // 2
        elif shapes := [value.shape for value in op.operands or op.results]:
            total += math.prod(shapes[0]) * costs.of(op)
    return total
