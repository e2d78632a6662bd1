"""Makes reductions and scans of narrow floats accumulate in a wide type, and round once at the end.

A GPU combines in a tree, whose two sides are of like size. Here a running total takes in one element
after another, and in bf16 it would stop growing at 256 times the element.
"""

from ..ir import F32, F64, Element, Op, Region, Value, make

# The error of a running total grows with its length. Up to here, in f32, it stays below f16's rounding.
_LONGEST_IN_F32 = 1 << 12
# These give one of their operands, or its negation.
_EXACT = ("select", "minimumf", "maximumf", "minnumf", "maxnumf", "clampf", "absf", "negf")
# These depend on a format's bits, so they keep their types.
_FORMAT_BOUND = ("constant", "bitcast", "extern_elementwise")


def widen_combiners(region: Region) -> None:
    ops = []
    for op in region.ops:
        if op.name in ("reduce", "scan") and _accumulates_narrow_floats(op.regions[0]):
            ops += _widened(op)
            continue
        for inner in op.regions:
            widen_combiners(inner)
        ops.append(op)
    region.ops = ops


def _accumulates_narrow_floats(combiner: Region) -> bool:
    """False for one that only chooses among its arguments, as `argmax` does."""
    rounded: set[Value] = set()

    def visit(region: Region) -> None:
        for op in region.ops:
            if op.name == "if":
                for arm in op.regions:
                    visit(arm)
                    rounded.update(r for r, y in zip(op.results, arm.yielded, strict=True) if y in rounded)
            elif op.name not in _FORMAT_BOUND and (
                op.name not in _EXACT or rounded.intersection(op.operands)
            ):
                rounded.update(result for result in op.results if result.element.is_narrow_float)

    visit(combiner)
    return not rounded.isdisjoint(combiner.yielded)


def _widened(op: Op) -> list[Op]:
    narrow = {operand.element for operand in op.operands if operand.element.is_narrow_float}
    wide = F32 if op.operands[0].shape[op.attributes["axis"]] <= _LONGEST_IN_F32 else F64
    _Retyper(narrow, wide).region(op.regions[0])
    before, after = [], []
    for k, (operand, result) in enumerate(zip(op.operands, op.results, strict=True)):
        if operand.element in narrow:
            before.append(make("extf", [operand], wide, operand.shape, op))
            op.operands[k], op.results[k] = before[-1].result, Value(wide, result.shape, op)
            result.op = Op("truncf", [op.results[k]], location=op.location, results=[result])
            after.append(result.op)
    return [*before, op, *after]


class _Retyper:
    """Gives the values of a combiner the wide type in place of the narrow ones."""

    def __init__(self, narrow: set[Element], wide: Element) -> None:
        self.narrow, self.wide = narrow, wide
        self.old_elements: dict[Value, Element] = {}

    def region(self, region: Region) -> None:
        self.retype(region.arguments)
        ops: list[Op] = []
        for op in region.ops:
            op.operands = [self.converted(operand, op, ops) for operand in op.operands]
            for arm in op.regions:
                self.region(arm)
            if op.name not in _FORMAT_BOUND:
                self.retype(op.results)
            ops.append(op)
        region.ops = ops

    def retype(self, values: list[Value]) -> None:
        for value in values:
            if value.element in self.narrow:
                self.old_elements[value], value.element = value.element, self.wide

    def converted(self, operand: Value, user: Op, ops: list[Op]) -> Value:
        if user.name in _FORMAT_BOUND and operand in self.old_elements:
            ops.append(make("truncf", [operand], self.old_elements[operand], (), user))
        elif user.name not in _FORMAT_BOUND and operand.element in self.narrow:
            ops.append(make("extf", [operand], self.wide, (), user))
        else:
            return operand
        return ops[-1].result
