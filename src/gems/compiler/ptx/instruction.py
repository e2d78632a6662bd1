"""One instruction while it is translated: its modifiers, its types and its operands."""

from ..ir import I1, Value
from .registers import Registers
from .syntax import TYPES, PtxError, Statement, Type, integer


class Instruction:
    def __init__(self, statement: Statement, registers: Registers) -> None:
        self.name, self.operands = statement.name, statement.operands
        self.registers, self.code = registers, registers.code
        self.types = [TYPES[suffix] for suffix in statement.suffixes if suffix in TYPES]
        self.modifiers = [suffix for suffix in statement.suffixes if suffix not in TYPES]
        self.guard = registers.read(statement.guard, I1) if statement.guard else None

    @property
    def type(self) -> Type:
        if len(self.types) != 1:
            raise PtxError("needs one of the types that gems knows")
        return self.types[0]

    def take(self, *choices: str) -> str:
        """The one of these modifiers that it has, if any. A modifier that is never taken is refused."""
        for choice in choices:
            if choice in self.modifiers:
                self.modifiers.remove(choice)
                return choice
        return ""

    def sources(self, *types: Type) -> list[Value]:
        """All operands but the destination. One of several elements comes as its bits."""
        if len(self.operands) != 1 + len(types):
            raise PtxError(f"needs {1 + len(types)} operands")
        elements = [each.element if each.lanes == 1 else integer(each.bits) for each in types]
        return [self.registers.read(*pair) for pair in zip(self.operands[1:], elements, strict=True)]

    def elements(self, source: Value, type_: Type) -> list[Value]:
        return self.code.unpack(source, type_.element, type_.lanes)

    def write(self, value: Value, destination: str = "") -> None:
        self.registers.write(destination or self.operands[0], value, self.types[0].is_signed, self.guard)
