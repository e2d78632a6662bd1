"""Native functions do what Python does with the same source, within the subset."""

import ctypes
import math

import pytest

from gems.runtime import native
from gems.runtime.native import Pointer, Struct, Trailing, at, f32, i8, i32, on_stack, static, u16

pytestmark = pytest.mark.quick

LIMIT = 3


def integers(a: int, b: int) -> int:
    total = a // b * 1000 + a % b + (a >> 1) + (abs(b) << 2) + (a & b ^ a | 1) + min(a, b) * max(a, -b)
    if not a or (-LIMIT < a <= b and b != LIMIT):
        total -= 7
    elif a > 5:
        total, a = a, total
    for k in range(a, b):
        if k % 2:
            continue
        while total % 5:
            total += 1
        if k > LIMIT:
            break
    return total if total > 0 else -total * 2


def floats(x: float, n: int) -> float:
    if x != x or abs(x) == math.inf:
        return -1.0
    return (x + float(n)) * x / 4.0 - float(int(x)) + min(x, 0.5)


class Record(Struct):
    small: i8
    wide: int
    short: u16
    single: f32
    far: i32 = at(40)
    rest: Trailing[i8]


class Counts(Struct):
    calls: int


def fields(record: Record) -> float:
    static(Counts).calls += 1
    copies = on_stack(i32, record.far)
    copies[1] = record.small
    record.rest[1] = copies[1] * 2
    record.wide = Pointer[u16](record.address + 16)[0]
    return record.single


def mixes_types(a: int) -> float:
    return a + 0.5


def builds_a_list(a: int) -> int:
    return [a][0]


def test_arithmetic_and_control_flow():
    program = native.load(integers, floats)
    for a in range(-9, 10):
        for b in (-4, -1, 1, 3, 8):
            assert program.function(integers)(a, b) == integers(a, b)
    for x in (-2.75, 0.0, 7.5, math.nan, -math.inf):
        assert program.function(floats)(x, -3) == floats(x, -3)


def test_structs_are_laid_out_as_in_c():
    assert [field.offset for field in native.fields_of(Record).values()] == [0, 8, 16, 20, 40, 48]
    memory, program = (ctypes.c_int8 * 64)(), native.load(fields, Counts)
    record = Record(ctypes.addressof(memory))
    record.small, record.short, record.single, record.far = -5, 65535, 0.25, 2
    assert program.function(fields)(record.address) == 0.25
    assert (record.wide, memory[49], program.static(Counts).calls) == (65535, -10, 1)


@pytest.mark.parametrize("function", [mixes_types, builds_a_list])
def test_what_is_outside_the_subset_is_refused_with_its_line(function):
    with pytest.raises(TypeError) as raised:
        native.load(function)
    assert raised.value.__notes__ == [f"in {__file__}:{function.__code__.co_firstlineno + 1}"]
