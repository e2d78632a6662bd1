"""Native code that evaluates a trace of symbolic sizes (see meta/symbolic.py) on another call's sizes."""

from ...meta.symbolic import LARGEST, Op
from ...runtime.native import Pointer, Struct


class Instruction(Struct):
    op: int
    left: int
    right: int


def evaluate(
    program: Pointer[Instruction], length: int, inputs: Pointer[int], registers: Pointer[int]
) -> bool:
    """Whether every guard holds. A division by zero, or a value beyond LARGEST, counts as a failed one."""
    for k in range(length):
        op, left = program[k].op, program[k].left
        if op == Op.INPUT:
            registers[k] = inputs[left]
        elif op == Op.CONSTANT:
            registers[k] = left
        else:
            a, b = registers[left], registers[program[k].right]
            if op >= Op.EQUAL:
                if not _holds(op, a, b):
                    return False
            elif _is_defined(op, a, b):
                registers[k] = _result(op, a, b)
                if not -LARGEST <= registers[k] <= LARGEST:
                    return False
            else:
                return False
    return True


def _holds(guard: int, a: int, b: int) -> bool:
    if guard == Op.AT_MOST:
        return a <= b
    if guard == Op.LESS:
        return a < b
    return a == b if guard == Op.EQUAL else a != b


def _is_defined(op: int, a: int, b: int) -> bool:
    if not (-LARGEST <= a <= LARGEST and -LARGEST <= b <= LARGEST):
        return False
    if op == Op.MULTIPLY:
        return abs(float(a) * float(b)) <= float(LARGEST)
    return b != 0 or (op != Op.FLOOR_DIVIDE and op != Op.MODULO)


def _result(op: int, a: int, b: int) -> int:
    if op == Op.ADD:
        return a + b
    if op == Op.SUBTRACT:
        return a - b
    if op == Op.MULTIPLY:
        return a * b
    if op == Op.FLOOR_DIVIDE:
        return a // b
    if op == Op.MODULO:
        return a % b
    if op == Op.AND:
        return a & b
    return min(a, b) if op == Op.MINIMUM else max(a, b)
