"""The columns of a product that one panel of its right operand gives."""

from abc import ABC, abstractmethod

from ..dot_instructions import INSTRUCTIONS
from ..ir import Op
from .context import Context
from .registers import Reg


class Panel(ABC):
    """The operands are seen in words, of which the inner dimension has `steps`."""

    def __init__(self, context: Context, op: Op, batch: list[Reg], column: Reg, steps: Reg | int) -> None:
        self.context, self.code, self.op = context, context.code, op
        self.batch, self.column, self.steps = batch, column, steps
        self.instruction = INSTRUCTIONS[op.attributes["instruction"]]
        self.left = context.buffer(op.operands[0]).in_words(self.instruction.group, -1)
        self.right = context.buffer(op.operands[1]).in_words(self.instruction.group, -2)
        self.result = context.buffer(op.result)
        self.width = self.right.layout.panel

    @abstractmethod
    def lower_tile(self, first_row: Reg, height: int) -> None:
        """Computes some rows, whose totals stay in registers meanwhile."""
