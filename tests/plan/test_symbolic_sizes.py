"""A trace, evaluated natively on other inputs, fails a guard or gives what the function gives there."""

import ctypes
import math
import operator
import random
from array import array
from functools import cache

import pytest

from gems.meta.shapes import cdiv, fit, next_power_of_2
from gems.meta.symbolic import SymInt, Trace, is_at_least, maximum, minimum
from gems.plan.native.sizes import evaluate
from gems.runtime import native

pytestmark = pytest.mark.quick

BINARY = [
    operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.and_, cdiv,
    min, max, minimum, maximum, is_at_least,
    *(lambda a, b, holds=holds: a if holds(a, b) else b + 1
      for holds in (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt)),
    lambda a, b: abs(a), lambda a, b: -a, lambda a, b: a or b, lambda a, b: next_power_of_2(a),
    lambda a, b: fit(a, 6, 48), lambda a, b: a if a < 7.5 else b,
    lambda a, b: a if 9.0 <= a < math.inf else b,
    lambda a, b: a if a == 4.0 or a != a + 0 or a > math.nan else b,
]  # fmt: skip
SPECIALISING = [
    lambda a, b: int(a / 2),
    lambda a, b: len({a, b}),
    lambda a, b: len(range(a % 5)),
    operator.rshift,
]


@cache
def evaluator():
    return native.load(evaluate).function(evaluate)


def traced(function, inputs):
    """Returns a function of other inputs, which gives None where a guard fails."""
    trace = Trace()
    results = function([trace.input(k, value) for k, value in enumerate(inputs)])
    program, registers = trace.program(each for each in results if type(each) is SymInt)
    words = array("q", [word for instruction in program for word in instruction])

    def run(others):
        given, values = array("q", others), (ctypes.c_int64 * len(program))()
        if evaluator()(
            words.buffer_info()[0], len(program), given.buffer_info()[0], ctypes.addressof(values)
        ):
            return [values[registers[each.register]] if type(each) is SymInt else each for each in results]

    return run


def random_function(draw):
    functions = [draw.choice(BINARY if draw.random() < 0.97 else SPECIALISING) for _ in range(8)]
    steps = [(each, draw.randrange(5 + k), draw.randrange(5 + k)) for k, each in enumerate(functions)]
    constants = [draw.randint(-3, 3), draw.randint(4, 40)]

    def function(inputs):
        values = [*inputs, *constants]
        for each, a, b in steps:
            values.append(each(values[a], values[b]))
        return values[5:]

    return function


def test_random_functions():
    draw, hits, misses = random.Random(0), 0, 0
    for _ in range(1500):
        function, inputs = random_function(draw), [draw.randint(0, 40) for _ in range(3)]
        try:
            expected = function(inputs)
        except (ZeroDivisionError, ValueError):
            continue
        run = traced(function, inputs)
        assert run(inputs) == expected
        for _ in range(20):
            others = [value + draw.randint(-4, 4) for value in inputs]
            if (actual := run(others)) is None:
                misses += 1
            else:
                hits += 1
                assert actual == function(others)
    assert min(hits, misses) > 5000


def test_arithmetic_alone_leaves_no_guard():
    run = traced(lambda sizes: [cdiv(sizes[0] * sizes[1], 16), minimum(*sizes)], [5, 7])
    assert run([1000, 2]) == [125, 2]


def test_what_would_overflow_fails_a_guard():
    assert traced(lambda sizes: [sizes[0] * sizes[1]], [5, 7])([2**32, 2**32]) is None
    assert traced(lambda sizes: [sizes[0] + sizes[1]], [5, 7])([2**63 - 1, 2]) is None
    run = traced(lambda sizes: [sizes[0] * sizes[1] // 2**40], [2**40, 2**40])
    assert (run([2**40, 2**40]), run([2**40, 8])) == ([2**40], None)
