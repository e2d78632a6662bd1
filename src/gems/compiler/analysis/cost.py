"""Rough instruction counts, for the choice between computing a block again and storing it.

The unit is one simple vector instruction, such as an addition. The figures need only rank the ops.
"""

from ..ir import Op, Region, Value, lane_axis
from ..opset import BUFFER_VIEWS, ELEMENTWISE, LAZY, VIEWS
from .steps import DIVISIONS, Steps

# A gather loads each lane by itself.
GATHER = 12
_SLOW = {
    **dict.fromkeys(("divf", "precise_divf", "approx_divf", "sqrt", "precise_sqrt", "rsqrt"), 6),
    **dict.fromkeys(("exp", "exp2", "log", "log2", "erf", "extern_elementwise"), 20),
    **dict.fromkeys(("sin", "cos", "remf", "map_elementwise"), 40),
    **dict.fromkeys((*DIVISIONS, "gather"), GATHER),
    **dict.fromkeys(("truncf", "fp_to_fp", "mulhiui"), 4),
}
# A value that is used twice is counted twice, so the cost of a deep formula would grow exponentially.
_CEILING = 1000


class Costs:
    def __init__(self, body: Region) -> None:
        self.steps = Steps()
        # For each block, the cost of computing it from scratch: its own op and all the lazy ones behind it.
        self.from_sources: dict[Value, int] = {}
        for op in body.walk():
            if op.name in LAZY and op.result.shape:
                inherited = sum(self.from_sources.get(operand, 0) for operand in op.operands)
                total = 0 if self.is_index(op) else min(_CEILING, self.of(op) + inherited)
                self.from_sources.update(dict.fromkeys(op.results, total))

    def of(self, op: Op) -> int:
        """Per vector of results."""
        if op.name in ("load", "store"):
            return GATHER if self.is_scattered(op) else 1
        if op.name in VIEWS or self.is_index(op):
            return 0
        if op.attributes.get("symbol") == "dp4a":
            return 1
        return _SLOW.get(op.name, int(op.name in ELEMENTWISE or op.name in BUFFER_VIEWS))

    def is_scattered(self, access: Op) -> bool:
        return self._step(access.operands[0]) not in (0, 1)

    def is_index(self, op: Op) -> bool:
        """Whether it gives evenly spaced integers or pointers, or a mask made of them.

        These count as free, so that they are never stored: only from the formula can codegen tell that an
        access is contiguous.
        """
        if not op.results or op.result.element.is_float or op.name not in ELEMENTWISE | VIEWS:
            return False
        if op.name == "cmpi":
            return all(self._step(operand) is not None for operand in op.operands)
        return self._step(op.result) is not None or (
            op.name == "andi"
            and op.result.element.bits == 1
            and not any(self.from_sources.get(operand, 1) for operand in op.operands)
        )

    def _step(self, value: Value) -> object:
        return self.steps.along(value, lane_axis(value.shape))
