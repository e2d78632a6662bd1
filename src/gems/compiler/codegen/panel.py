"""What the vector and the AMX lowerings of `dot` share: the product with one panel of the right operand."""

from abc import ABC, abstractmethod

from ..dot_instructions import INSTRUCTIONS
from ..ir import Op
from .context import Context
from .in_place import Rows
from .registers import Reg


class Panel(ABC):
    """The operands are seen in words, of which the inner dimension has `steps`."""

    def __init__(
        self, context: Context, op: Op, left: Rows, batch: list[Reg], column: Reg, steps: Reg | int
    ) -> None:
        self.context, self.code, self.op = context, context.code, op
        self.batch, self.column, self.steps = batch, column, steps
        self.instruction = INSTRUCTIONS[op.attributes["instruction"]]
        self.left = left
        self.right = context.buffer(op.operands[1]).in_words(self.instruction.group, -2)
        self.result = context.buffer(op.result)
        self.width = self.right.layout.panel
        # passes/buffering.py stores every accumulator but one of zeros.
        initial = op.operands[2]
        is_zeros = self.code.constant("i1", not context.storage.is_stored(initial))
        self.starts_from_zero = context.is_still_zero.get(initial, is_zeros)

    @abstractmethod
    def lower_tile(self, first_row: Reg, height: int) -> None:
        """Computes some rows, whose totals stay in registers meanwhile."""
