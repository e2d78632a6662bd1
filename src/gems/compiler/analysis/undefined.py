"""Which values may hold undefined lanes: a forward dataflow analysis.

Triton leaves a lane undefined where a load masks it off and has no `other`. This finds the values that such
a lane may reach. Whether it does is known only at run time; see passes/undefined_lanes.py.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..ir import Op, Region, Value, producer
from ..opset import ATOMICS, ELEMENTWISE, mask_of, operand_named

# Whatever their operands hold, these give a finite float, or an integer that is meant to be in range.
_BOUNDING = frozenset("cmpi cmpf andi remsi remui minsi minui shrsi shrui sitofp uitofp".split())
# These may make an infinity or a NaN of any operand.
_UNBOUNDING = frozenset(
    """
    bitcast divf precise_divf approx_divf remf sqrt precise_sqrt rsqrt exp exp2 log log2
    extern_elementwise elementwise_inline_asm
    """.split()
)


class Taint(NamedTuple):
    """One way in which a value may come by undefined lanes."""

    load: str  # Its source line.
    mask: Value | None  # The value is defined where this is true. None once the lanes have moved.
    is_unbounded: bool  # Such a lane may be a NaN, an infinity, or an offset far outside any tensor.


Taints = frozenset[Taint]


def lacks_other(load: Op) -> bool:
    return mask_of(load) is not None and operand_named(load, "other") is None


def has_plain_combiner(op: Op) -> bool:
    """Whether a reduction or a scan is of one op, whose result depends on every element."""
    combiner = op.regions[0]
    return len(op.operands) == 1 and len(combiner.ops) == 2 and not combiner.captured()


class Undefined:
    def __init__(self, body: Region) -> None:
        self._taints: dict[Value, Taints] = {}
        before = None
        while self._taints != before:  # Loops and combiners carry taints back to their start.
            before = dict(self._taints)
            for op in body.walk():
                for targets, taints in self._flows(op):
                    self._taints.update({value: self.of(value) | taints for value in targets if taints})

    def of(self, value: Value | None, under: Value | None = None) -> Taints:
        """With a mask `under`, only those that may matter where it is true."""
        taints = self._taints.get(value, frozenset()) if value else frozenset()
        if under is None or not taints:
            return taints
        holding = set(_conjuncts(under))
        return frozenset(t for t in taints if t.mask is None or not holding.issuperset(_conjuncts(t.mask)))

    def is_unbounded(self, value: Value) -> bool:
        return any(taint.is_unbounded for taint in self.of(value))

    def _flows(self, op: Op) -> Iterator[tuple[Sequence[Value], Taints]]:
        """Values, each with taints that this op gives them."""
        if op.regions:
            for sources, targets in _links(op):
                yield targets, self._moved(sources)
        elif op.name == "load":
            yield op.results, self._loaded(op)
        elif op.name == "select":
            condition, chosen, otherwise = op.operands
            deciding = self.of(condition) if condition.shape == chosen.shape else self._moved([condition])
            taints = self.of(chosen, under=condition) | self.of(otherwise)
            is_clamp = deciding and not chosen.element.is_float
            yield op.results, _marked(deciding, False) | (_marked(taints, False) if is_clamp else taints)
        elif op.name in ELEMENTWISE:
            taints = frozenset().union(*map(self.of, op.operands))
            if op.name in _BOUNDING or (op.name in _UNBOUNDING and op.result.element.is_float):
                taints = _marked(taints, op.name in _UNBOUNDING)
            yield op.results, taints
        elif op.name not in ATOMICS:
            yield op.results, self._moved(op.operands)

    def _loaded(self, load: Op) -> Taints:
        mask, element = mask_of(load), load.result.element
        taints = self.of(load.operands[0], under=mask) | self.of(mask)
        if lacks_other(load):
            taints |= {Taint(load.location, mask, True)}
        is_unbounded = element.is_float or element.bits > 8  # A table may well have an entry for each byte.
        return _marked(taints, is_unbounded) | self.of(operand_named(load, "other"))

    def _moved(self, values: Iterable[Value]) -> Taints:
        return frozenset(taint._replace(mask=None) for value in values for taint in self.of(value))


def _marked(taints: Taints, is_unbounded: bool) -> Taints:
    return frozenset(taint._replace(is_unbounded=is_unbounded) for taint in taints)


def _conjuncts(mask: Value) -> list[Value]:
    """The terms of `a & b & ...`."""
    terms, pending = [], [mask]
    while pending:
        if both := producer(term := pending.pop(), "andi"):
            pending += both.operands
        else:
            terms.append(term)
    return terms


def _links(op: Op) -> Iterator[tuple[Sequence[Value], Sequence[Value]]]:
    """For an op with regions: some values, and those that they are passed to."""
    first, last = op.regions[0], op.regions[-1]
    if op.name == "for":
        for k, result in enumerate(op.results):
            yield [op.operands[3 + k], first.yielded[k]], [first.arguments[1 + k], result]
    elif op.name == "while":
        for k, argument in enumerate(first.arguments):
            yield [op.operands[k], last.yielded[k]], [argument]
        for k, result in enumerate(op.results):
            yield [first.yielded[1 + k]], [last.arguments[k], result]
    elif op.name == "if":
        for k, result in enumerate(op.results):
            yield [op.operands[0], first.yielded[k], last.yielded[k]], [result]
    elif op.name == "map_elementwise":
        pack = op.attributes["pack"]
        for k, operand in enumerate(op.operands):
            yield [operand], first.arguments[k * pack : (k + 1) * pack]
        for k, result in enumerate(op.results):
            yield first.yielded[k * pack : (k + 1) * pack], [result]
    else:
        for k, result in enumerate(op.results):
            yield [op.operands[k], first.yielded[k]], [*first.arguments[k :: len(op.results)], result]
