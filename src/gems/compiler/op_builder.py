"""Writes ops, for the passes that put several in the place of one."""

from typing import Any

from .ir import I1, Element, Op, Shape, Value, make
from .opset import FLOAT_PREDICATES, INTEGER_PREDICATES


class OpBuilder:
    """Appends to `ops`. What it makes is blamed on the source line of `at`."""

    def __init__(self, at: Op, ops: list[Op]) -> None:
        self.at, self.ops = at, ops

    def emit(
        self, name: str, operands: list[Value], element: Element, shape: Shape, **attributes: Any
    ) -> Value:
        self.ops.append(make(name, operands, element, shape, self.at, **attributes))
        return self.ops[-1].result

    def constant(self, element: Element, shape: Shape, value: float) -> Value:
        """An integer wraps round into the signed range, in which TTIR writes them."""
        half = 1 << element.bits - 1 if element != I1 else 0
        value = float(value) if element.is_float else (value + half) % (1 << element.bits) - half
        return self.emit("constant", [], element, shape, value=value)

    def like(self, block: Value, value: Value | float) -> Value:
        """A number becomes a constant of the block's type."""
        return value if isinstance(value, Value) else self.constant(block.element, block.shape, value)

    def apply(self, name: str, x: Value, *others: Value | float) -> Value:
        return self.emit(name, [x, *(self.like(x, other) for other in others)], x.element, x.shape)

    def cast(self, name: str, x: Value, element: Element, **attributes: Any) -> Value:
        return x if x.element == element else self.emit(name, [x], element, x.shape, **attributes)

    def compare(self, predicate: str, x: Value, y: Value | float) -> Value:
        """`predicate` is LLVM's name for it."""
        name, predicates = ("cmpf", FLOAT_PREDICATES) if x.element.is_float else ("cmpi", INTEGER_PREDICATES)
        return self.emit(name, [x, self.like(x, y)], I1, x.shape, predicate=predicates.index(predicate))

    def select(self, condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
        """At least one of the two must be a `Value`."""
        model = chosen if isinstance(chosen, Value) else otherwise
        assert isinstance(model, Value)
        operands = [condition, self.like(model, chosen), self.like(model, otherwise)]
        return self.emit("select", operands, model.element, model.shape)

    def reshape(self, block: Value, shape: Shape) -> Value:
        return block if block.shape == shape else self.emit("reshape", [block], block.element, shape)

    def repeat(self, block: Value, axis: int, times: int) -> Value:
        """Along a new axis."""
        before, after = block.shape[:axis], block.shape[axis:]
        if not block.shape:
            return self.emit("splat", [block], block.element, (times,))
        block = self.emit("expand_dims", [block], block.element, (*before, 1, *after), axis=axis)
        return self.emit("broadcast", [block], block.element, (*before, times, *after))
