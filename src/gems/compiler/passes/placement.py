"""Inserts ops as early as their operand allows, which keeps them out of loops that need not repeat them."""

from ..ir import Op, Region, Value


class Placer:
    def __init__(self, body: Region) -> None:
        self.body = body
        regions = [body, *(region for op in body.walk() for region in op.regions)]
        self.region_of: dict[Value, Region] = {}
        for region in regions:
            self.region_of.update(dict.fromkeys(region.arguments, region))
            self.region_of.update((result, region) for op in region.ops for result in op.results)

    def after_operand(self, op: Op) -> Value:
        """Puts `op` right behind the definition of its first operand, and returns its result."""
        operand = op.operands[0]
        region = self.region_of[op.result] = self.region_of[operand]
        region.ops.insert(region.ops.index(operand.op) + 1 if operand.op else 0, op)
        return op.result

    def at_start(self, op: Op) -> Value:
        """For an op without operands."""
        self.region_of[op.result] = self.body
        self.body.ops.insert(0, op)
        return op.result
