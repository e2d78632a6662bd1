"""Which pointers may reach the same memory.

The analysis ignores the order of ops, and keeps a union-find structure: each op that derives one pointer from
another joins their groups. It is the unification of Steensgaard's "Points-to analysis in almost linear time"
(1996), without following pointers through memory.
"""

from collections.abc import Iterator, Sequence

from ..ir import Op, Region, Value
from ..opset import CONTROL_FLOW, Effect, does, inputs_of


class Aliasing:
    """Groups pointers by the arguments that they derive from.

    `overlapping` says that the kernel's arguments may overlap each other.
    """

    def __init__(self, body: Region, overlapping: bool) -> None:
        self.overlapping = overlapping
        self.parents: dict[Value, Value] = {}
        self.body = body
        for op in body.walk():
            for related in _related(op):
                pointers = [value for value in related if value.element.pointee]
                for pointer in pointers[1:]:
                    self.parents[self.group(pointer)] = self.group(pointers[0])
        # Pointers that come from an integer, from memory or from a function may point anywhere.
        self.untraced = {
            self.group(result)
            for op in body.walk()
            if op.name in ("int_to_ptr", "extern_elementwise", "map_elementwise", "reduce", "scan")
            or does(op, Effect.READS)
            for result in op.results
            if result.element.pointee
        }

    def group(self, pointer: Value) -> Value:
        while (parent := self.parents.get(pointer, pointer)) is not pointer:
            pointer = parent
        return pointer

    def may_conflict(self, first: Op, second: Op) -> bool:
        """Whether two accesses must keep their order, given that one of them writes."""
        if self.overlapping or does(first, Effect.SYNCHRONISES) or does(second, Effect.SYNCHRONISES):
            return True
        groups = {self.group(first.operands[0]), self.group(second.operands[0])}
        return len(groups) == 1 or bool(groups & self.untraced)

    def arguments_behind(self, pointer: Value) -> list[int]:
        """Those that it may derive from; none if it may come from an integer or from memory."""
        if (group := self.group(pointer)) in self.untraced:
            return []
        return [k for k, value in enumerate(self.body.arguments) if self.group(value) is group]

    def written_arguments(self) -> list[int]:
        groups = {self.group(op.operands[0]) for op in self.body.walk() if does(op, Effect.WRITES)}
        if groups & self.untraced:  # Such a pointer may have been made from an argument's address.
            groups |= {self.group(op.operands[0]) for op in self.body.walk() if op.name == "ptr_to_int"}
        return [k for k, value in enumerate(self.body.arguments) if self.group(value) in groups]


def _related(op: Op) -> Iterator[Sequence[Value]]:
    """Sets of values of which one may be derived from another."""
    if op.name not in CONTROL_FLOW:
        if any(result.element.pointee for result in op.results):
            yield [*inputs_of(op), *op.results]
        return
    first = op.regions[0]
    if op.name == "for":
        yield from zip(op.operands[3:], first.arguments[1:], first.yielded, op.results, strict=True)
    elif op.name == "if":
        yield from zip(first.yielded, op.regions[1].yielded, op.results, strict=True)
    else:
        yield from zip(op.operands, first.arguments, op.regions[1].yielded, strict=True)
        yield from zip(first.yielded[1:], op.regions[1].arguments, op.results, strict=True)
