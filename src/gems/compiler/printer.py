"""The IR as text, for people."""

from collections.abc import Iterator

from .ir import Op, Region, Value
from .schedule import Nest, Schedule

_NOISE = {"fastmath", "overflowFlags", "operandSegmentSizes", "cache", "evict", "isVolatile", "boundaryCheck"}


class Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}

    def name(self, value: Value) -> str:
        return self.names.setdefault(value, f"%{value.name or len(self.names)}")

    def declare(self, values: list[Value]) -> str:
        return ", ".join(f"{self.name(v)}: {v.element}{list(v.shape) or ''}" for v in values)

    def op(self, op: Op) -> str:
        words = [self.name(operand) for operand in op.operands]
        words += [f"{key}={value}" for key, value in op.attributes.items() if key not in _NOISE]
        results = f"{self.declare(op.results)} = " if op.results else ""
        return f"{results}{op.name} {', '.join(words)}".rstrip()

    def region(self, region: Region, indent: str = "") -> Iterator[str]:
        yield f"{indent}({self.declare(region.arguments)}):"
        for op in region.ops:
            yield f"{indent}  {self.op(op)}"
            for inner in op.regions:
                yield from self.region(inner, indent + "    ")

    def steps(self, schedule: Schedule, region: Region, indent: str = "") -> Iterator[str]:
        for step in schedule.steps[region]:
            if isinstance(step, Nest):
                yield f"{indent}loop over {list(step.shape)}:"
                yield from (f"{indent}  {self.op(op)}" for op in step.statements)
                continue
            yield indent + self.op(step)
            for inner in step.regions:
                if inner in schedule.steps:
                    yield from self.steps(schedule, inner, indent + "  ")
