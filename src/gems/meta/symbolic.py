"""Symbolic sizes, with which one run of a planner makes a plan for a whole range of shapes.

This is concolic execution, as in Godefroid, Klarlund and Sen's "DART" (2005). A `SymInt` has a value, from
the call at hand, and records in a `Trace` the arithmetic that is done on it. Each comparison takes the branch
that the value takes, and leaves a guard. Any other sizes that pass the guards would have led the planner
along the same path, so the trace alone gives their plan.

A `SymInt` is no subclass of `int`, so nothing reads its value unseen. Where Python needs a real integer, as
an index or for a hash, the size is *specialised*: a guard fixes it at its value.
"""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

# Larger values are specialised. No sum of two smaller ones overflows 64 bits.
LARGEST = 2**62 - 1


class Op(enum.IntEnum):
    INPUT = 0  # Its operand is the input's number.
    CONSTANT = 1  # Its operand is the value.
    ADD = 2
    SUBTRACT = 3
    MULTIPLY = 4
    FLOOR_DIVIDE = 5
    MODULO = 6
    AND = 7
    MINIMUM = 8
    MAXIMUM = 9
    # Guards, which have no result.
    EQUAL = 10
    NOT_EQUAL = 11
    LESS = 12
    AT_MOST = 13


_FUNCTIONS: dict[Op, Callable[[Any, Any], Any]] = {
    Op.ADD: operator.add, Op.SUBTRACT: operator.sub, Op.MULTIPLY: operator.mul,
    Op.FLOOR_DIVIDE: operator.floordiv, Op.MODULO: operator.mod, Op.AND: operator.and_,
    Op.MINIMUM: min, Op.MAXIMUM: max,
    Op.EQUAL: operator.eq, Op.NOT_EQUAL: operator.ne, Op.LESS: operator.lt, Op.AT_MOST: operator.le,
}  # fmt: skip
_COMMUTATIVE = {Op.ADD, Op.MULTIPLY, Op.AND, Op.MINIMUM, Op.MAXIMUM, Op.EQUAL, Op.NOT_EQUAL}


class Instruction(NamedTuple):
    """Its result goes to the register that has its own number. Operands are registers, but see `Op`."""

    op: Op
    left: int
    right: int = 0


class Bounds(NamedTuple):
    least: int
    greatest: int


class Trace:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._registers: dict[Instruction, int] = {}
        self._results: dict[int, SymInt] = {}
        # By op and operands. A model's layers repeat the same arithmetic, so most is found here.
        self._known: dict[Hashable, SymInt] = {}

    def input(self, number: int, value: int) -> Any:
        """Values below 2 are specialised at once: planners treat each of them apart anyway."""
        register = self._add(Instruction(Op.INPUT, number))
        if not 2 <= value <= LARGEST:
            self._add(Instruction(Op.EQUAL, register, self.register_of(value)))
            return value
        size = self._results[register] = SymInt(self, register, value, _ANY)
        size.restrict(least=2)
        return size

    def register_of(self, operand: Any) -> int:
        if type(operand) is SymInt:
            return operand.register
        return self._add(Instruction(Op.CONSTANT, int(operand)))

    def compute(self, op: Op, left: Any, right: Any) -> Any:
        if (known := self._known.get(key := (op, identity_of(left), identity_of(right)))) is not None:
            return known
        value = _FUNCTIONS[op](value_of(left), value_of(right))
        if max(abs(value), abs(value_of(left)), abs(value_of(right))) > LARGEST:
            return _FUNCTIONS[op](int(left), int(right))
        register = self._add(self._instruction(op, left, right))
        if register not in self._results:
            bounds = _bounds_of_result(op, _bounds(left), _bounds(right))
            self._results[register] = SymInt(self, register, value, bounds)
        return self._known.setdefault(key, self._results[register])

    def guard(self, op: Op, left: Any, right: Any) -> None:
        self._add(self._instruction(op, left, right))

    def program(self, outputs: Iterable[SymInt]) -> tuple[list[Instruction], dict[int, int]]:
        """What the guards and `outputs` need, each guard as early as it can be; and their new registers."""
        for size in self._results.values():
            size.guard_bounds()
        needed: list[Instruction] = []
        renamed: dict[int, int] = {}

        def keep(root: int) -> None:
            pending = [root]
            while pending:
                op, *operands = instruction = self.instructions[pending[-1]]
                registers = [] if op in (Op.INPUT, Op.CONSTANT) else operands
                if missing := [each for each in registers if each not in renamed]:
                    pending += missing
                elif (register := pending.pop()) not in renamed:
                    renamed[register] = len(needed)
                    needed.append(
                        Instruction(op, *(renamed[k] for k in registers)) if registers else instruction
                    )

        guards = [k for k, each in enumerate(self.instructions) if each.op >= Op.EQUAL]
        for register in sorted(guards, key=self._last_result_in):
            keep(register)
        for size in outputs:
            keep(size.register)
        return needed, renamed

    def _last_result_in(self, guard: int) -> int:
        _, *operands = self.instructions[guard]
        return max(each for each in operands if self.instructions[each].op != Op.CONSTANT)

    def _instruction(self, op: Op, left: Any, right: Any) -> Instruction:
        registers = self.register_of(left), self.register_of(right)
        return Instruction(op, *(sorted(registers) if op in _COMMUTATIVE else registers))

    def _add(self, instruction: Instruction) -> int:
        register = self._registers.setdefault(instruction, len(self.instructions))
        if register == len(self.instructions):
            self.instructions.append(instruction)
        return register


_ANY = Bounds(-LARGEST, LARGEST)


def _bounds(operand: Any) -> Bounds:
    return operand.bounds if type(operand) is SymInt else Bounds(operand, operand)


def _bounds_of_result(op: Op, left: Bounds, right: Bounds) -> Bounds:
    """Interval arithmetic, which settles most comparisons without a guard."""
    if op == Op.AND or (op in (Op.FLOOR_DIVIDE, Op.MODULO) and right.least <= 0):
        return _ANY
    if op == Op.MODULO:
        return Bounds(0, right.greatest - 1)
    corners = [_FUNCTIONS[op](a, b) for a in left for b in right]
    return Bounds(max(min(corners), -LARGEST), min(max(corners), LARGEST))


def value_of(size: Any) -> int:
    """In the call at hand. It leaves no guard, so no decision may rest on it."""
    return size.value if type(size) is SymInt else size


def _simplest(operand: Any) -> Any:
    """An int in place of a size that can have only one value."""
    is_fixed = type(operand) is SymInt and operand.bounds.least == operand.bounds.greatest
    return operand.value if is_fixed else operand


def _apply(op: Op, left: Any, right: Any) -> Any:
    if not (isinstance(left, int) and isinstance(right, int)):
        is_number = isinstance(left, float) or isinstance(right, float)
        return _FUNCTIONS[op](*map(specialised, (left, right))) if is_number else NotImplemented
    left, right = _simplest(left), _simplest(right)
    if type(left) is not SymInt and op in _COMMUTATIVE:
        left, right = right, left
    if type(right) is not SymInt:
        if type(left) is not SymInt:
            return _FUNCTIONS[op](left, right)
        if (op, right) in ((Op.ADD, 0), (Op.SUBTRACT, 0), (Op.MULTIPLY, 1), (Op.FLOOR_DIVIDE, 1)):
            return left
        if (op, right) in ((Op.MULTIPLY, 0), (Op.MODULO, 1)):
            return 0
    return _simplest((left if type(left) is SymInt else right).trace.compute(op, left, right))


def _is_less(left: Any, right: Any) -> Any:
    """Guards the answer. An integer is less than a float exactly if it is less than the float's ceiling."""
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        return NotImplemented
    left, right = _simplest(left), _simplest(right)
    holds = value_of(left) < value_of(right)
    if type(left) is SymInt and type(right) is SymInt:
        (low, high), op = ((left, right), Op.LESS) if holds else ((right, left), Op.AT_MOST)
        if low is not high and not _FUNCTIONS[op](low.bounds.greatest, high.bounds.least):
            low.trace.guard(op, low, high)
    elif type(left) is SymInt and abs(right) <= LARGEST:
        limit = math.ceil(right)
        left.restrict(greatest=limit - 1) if holds else left.restrict(least=limit)
    elif type(right) is SymInt and abs(left) <= LARGEST:
        limit = math.floor(left)
        right.restrict(least=limit + 1) if holds else right.restrict(greatest=limit)
    return holds


def _is_at_most(left: Any, right: Any) -> Any:
    if isinstance(left, float) or isinstance(right, float):
        return _is_less(left, right) or left == right  # NaN is neither.
    return NotImplemented if (is_greater := _is_less(right, left)) is NotImplemented else not is_greater


def _arithmetic(op: Op) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return lambda self, other: _apply(op, self, other), lambda self, other: _apply(op, other, self)


def _specialising(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (
        lambda self, other: function(int(self), specialised(other)),
        lambda self, other: function(specialised(other), int(self)),
    )


class SymInt:
    __slots__ = ("bounds", "inferred", "register", "trace", "value")

    def __init__(self, trace: Trace, register: int, value: int, inferred: Bounds) -> None:
        self.trace, self.register, self.value = trace, register, value
        self.inferred = inferred  # From its operands' bounds.
        self.bounds = inferred  # Narrowed by each comparison with a constant.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` holds."""
        return int

    def restrict(self, least: int = -LARGEST, greatest: int = LARGEST) -> None:
        self.bounds = Bounds(max(self.bounds.least, least), min(self.bounds.greatest, greatest))

    def guard_bounds(self) -> None:
        """At the end of the trace, two guards at most stand for all comparisons with constants."""
        if self.bounds.least > self.inferred.least:
            self.trace.guard(Op.AT_MOST, self.bounds.least, self)
        if self.bounds.greatest < self.inferred.greatest:
            self.trace.guard(Op.AT_MOST, self, self.bounds.greatest)

    __add__, __radd__ = _arithmetic(Op.ADD)
    __sub__, __rsub__ = _arithmetic(Op.SUBTRACT)
    __mul__, __rmul__ = _arithmetic(Op.MULTIPLY)
    __floordiv__, __rfloordiv__ = _arithmetic(Op.FLOOR_DIVIDE)
    __mod__, __rmod__ = _arithmetic(Op.MODULO)
    __and__, __rand__ = _arithmetic(Op.AND)
    __truediv__, __rtruediv__ = _specialising(operator.truediv)
    __pow__, __rpow__ = _specialising(operator.pow)
    __or__, __ror__ = _specialising(operator.or_)
    _, __rlshift__ = _specialising(operator.lshift)
    _, __rrshift__ = _specialising(operator.rshift)

    def __lshift__(self, bits: int) -> Any:
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << bits)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __lt__(self, other: Any) -> Any:
        return _is_less(self, other)

    def __gt__(self, other: Any) -> Any:
        return _is_less(other, self)

    def __le__(self, other: Any) -> Any:
        return _is_at_most(self, other)

    def __ge__(self, other: Any) -> Any:
        return _is_at_most(other, self)

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        given: Any = _simplest(other)
        if given is self or (type(given) is float and not given.is_integer()):
            return given is self
        holds, theirs = self.value == value_of(given), _bounds(given)
        may_meet = self.bounds.least <= theirs.greatest and theirs.least <= self.bounds.greatest
        if holds and type(given) is not SymInt:
            self.restrict(self.value, self.value)
        elif may_meet:
            self.trace.guard(Op.EQUAL if holds else Op.NOT_EQUAL, self, given)
        return holds

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        self.restrict(self.value, self.value)
        return self.value

    def __float__(self) -> float:
        return float(self.__index__())

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __repr__(self) -> str:
        return repr(self.__index__())

    def bit_length(self) -> int:
        if self < 1:
            return self.__index__().bit_length()
        length = self.value.bit_length()
        self.restrict(1 << length - 1, (1 << length) - 1)
        return length


def specialised(value: Any) -> Any:
    """With a real integer in place of each symbolic one, in tuples and lists too."""
    if type(value) in (tuple, list):
        return type(value)(map(specialised, value))
    return int(value) if type(value) is SymInt else value


def identity_of(size: int) -> Hashable:
    """Equal only for sizes that are known to be equal. Unlike a hash of the size, it specialises none."""
    return (size.register,) if type(size) is SymInt else size


def distinct(sizes: Iterable[int]) -> list[int]:
    """Without those that are known to equal an earlier one."""
    return list({identity_of(size): size for size in sizes}.values())


def minimum(first: int, *others: int) -> int:
    """`min` without a branch, and so without a guard."""
    return _extreme(Op.MINIMUM, (first, *others))


def maximum(first: int, *others: int) -> int:
    """`max` without a branch, and so without a guard."""
    return _extreme(Op.MAXIMUM, (first, *others))


def is_at_least(size: int, least: int) -> int:
    """`size >= least` as 1 or 0, without a branch."""
    return minimum(maximum(size - least + 1, 0), 1)


def _extreme(op: Op, sizes: tuple[int, ...]) -> int:
    if SymInt not in map(type, sizes):
        return functools.reduce(_FUNCTIONS[op], sizes)
    return functools.reduce(functools.partial(_apply, op), sizes)
