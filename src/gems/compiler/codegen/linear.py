"""Works out, at run time, how far along a row addresses stay evenly spaced and masks stay true.

It is induction variable analysis, along the lanes. An integer block is described as `base + k * step`,
starting from `arange` and following sums and products. `i % n` and `i // n` keep that form only until their
next jump, which bounds its *extent*. A comparison of two such blocks holds for a number of lanes that one
division gives.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from ..analysis.steps import DIVISIONS, RESIZES, has_long_period, keeps_pointee_size
from ..ir import Op, Value
from ..opset import ELEMENTWISE, INTEGER_PREDICATES, VIEWS
from .evaluate import Evaluator
from .indexing import LANES, Index, operand_index
from .registers import Reg

_MIRRORED = {"gt": "lt", "ge": "le"}
# A mask whose sides approach each other faster is not analysed, so that counting its lanes cannot overflow.
_LONGEST_MASK_STEP = 1024
# An extent that stands for "to the end": longer than any row, and far from overflowing 64 bits.
_FAR = 1 << 40


@dataclass(frozen=True, eq=False)
class Linear:
    """`base + k * step` at `k` lanes on, while `k` is below every extent. Pointers step in bytes."""

    base: Reg
    step: Reg
    extents: tuple[Reg, ...] = ()
    # The integers that were extended or divided on the way here. If one of them overflows, this value jumps.
    # Masks are checked for that. Addresses are not, or every loop would need a version with gathers.
    sources: tuple["Linear", ...] = ()


@dataclass(frozen=True)
class MaskRun:
    """How a mask goes on from the start of a `RowAnalysis`."""

    extents: tuple[Reg, ...]  # It is true for as many lanes as the least of these.
    # Emits the test that it is false to the row's end, if there is one. Only the slow path pays for it.
    stays_false: Callable[[], Reg] | None


class RowAnalysis:
    """Describes the rest of a row, from the position `start`. It emits its code where it was created."""

    def __init__(self, uniform: Evaluator, start: Reg) -> None:
        self.uniform, self.start = uniform, start
        self.context, self.code = uniform.context, uniform.code
        self.section = self.code.reserve()
        self._linear: dict[tuple[Value, Index], Linear | None] = {}
        self._mask_runs: dict[tuple[Value, Index], MaskRun | None] = {}

    def linear(self, value: Value, index: Index) -> Linear | None:
        index = self.uniform.normalised(value, index)
        if LANES not in index:
            return Linear(self.uniform.at(value, index), self.code.integer(0))
        if value.op is None or self.context.storage.is_stored(value):
            return None
        if (value, index) not in self._linear:
            with self.code.within(self.section):
                self._linear[value, index] = self._derive(value.op, index)
        return self._linear[value, index]

    def mask_run(self, mask: Value, index: Index) -> MaskRun | None:
        """For a mask that is uniform, or one comparison of linear values; `index` is normalised."""
        if (mask, index) not in self._mask_runs:
            with self.code.within(self.section):
                self._mask_runs[mask, index] = self._measure(mask, index)
        return self._mask_runs[mask, index]

    def _derive(self, op: Op, index: Index) -> Linear | None:
        if op.name == "make_range":
            return Linear(self.start.resize("i32") + op.attributes["start"], self.code.integer(1))
        if op.name in VIEWS:
            return self.linear(op.operands[0], operand_index(op, index))
        element = op.result.element
        if op.name not in ELEMENTWISE or op.regions or element.is_float or element.bits < 32:
            return None
        parts = [part for operand in op.operands if (part := self.linear(operand, index))]
        if len(parts) < len(op.operands):
            return None
        extents = [extent for part in parts for extent in part.extents]
        step = self._step(op, parts, extents)
        if step is None:
            return None
        (base,) = self.context.elementwise.apply(op, [part.base for part in parts])
        sources = [inner for part in parts for inner in part.sources]
        if op.name in ("extsi", "extui", *DIVISIONS):
            sources.append(parts[0])
        return Linear(base, step, tuple(dict.fromkeys(extents)), tuple(dict.fromkeys(sources)))

    def _step(self, op: Op, parts: list[Linear], extents: list[Reg]) -> Reg | None:
        """Adds to `extents` the limits within which the step holds. The value may still wrap round."""
        first, last = parts[0], parts[-1]
        if all(part.step.constant == 0 for part in parts):
            return first.step
        if op.name == "extui":
            sign = first.base.resize("i64") | first.step
            extents.append(self._unless_negative(sign, self.code.integer(_FAR)))
        if op.name in RESIZES or (op.name == "bitcast" and keeps_pointee_size(op)):
            return first.step
        if op.name in ("addi", "subi"):
            return first.step + last.step if op.name == "addi" else first.step - last.step
        if op.name == "addptr":
            assert op.result.element.pointee
            return first.step + last.step * op.result.element.pointee.size
        if op.name == "muli" and 0 in (first.step.constant, last.step.constant):
            moving, factor = (first, last) if last.step.constant == 0 else (last, first)
            return moving.step * factor.base.resize("i64")
        if (
            op.name in DIVISIONS
            and (first.step.constant, last.step.constant) == (1, 0)
            and has_long_period(op)
        ):
            period = last.base.intrinsic("smax", 1)
            to_next_jump = (period - first.base.binary("urem", period)).resize("i64")
            extents.append(self._unless_negative(first.base | (last.base - 1), to_next_jump))
            return self.code.integer(op.name.startswith("rem"))
        return None

    def _unless_negative(self, value: Reg, extent: Reg) -> Reg:
        return (value < 0).select(0, extent)

    def _measure(self, mask: Value, index: Index) -> MaskRun | None:
        far = self.code.integer(_FAR)
        if LANES not in index:
            holds = self.uniform.at(mask, index)
            return MaskRun((holds.select(far, 0),), lambda: ~holds)
        if mask.op is None or mask.op.name != "cmpi" or self.context.storage.is_stored(mask):
            return None
        predicate = INTEGER_PREDICATES[mask.op.attributes["predicate"]]
        low, high = (self.linear(operand, index) for operand in mask.op.operands)
        if predicate[1:] in _MIRRORED:
            predicate, low, high = predicate[0] + _MIRRORED[predicate[1:]], high, low
        if not low or not high or len(predicate) != 3 or (closing := (low.step - high.step).constant) is None:
            return None
        is_signed = predicate[0] == "s"
        if abs(closing) > _LONGEST_MASK_STEP or not (is_signed or (closing > 0 and high.step.constant == 0)):
            return None
        # `low < high` holds until the gap, which shrinks by `closing` with each lane, is used up.
        holds, extents = low.base.compare(predicate, high.base), low.extents + high.extents
        length, sources = mask.shape[index.index(LANES)], low.sources + high.sources

        def is_monotonic() -> Reg:
            return reduce(operator.and_, (_stays_in_range(x, length) for x in (low, high, *sources)))

        if closing <= 0:
            return MaskRun((*extents, (holds & is_monotonic()).select(far, 0)), None)
        gap = (high.base - low.base).resize("i64", signed=False).intrinsic("umin", far)
        count = (gap + (closing - 1 + predicate.endswith("le"))).binary("udiv", closing)
        # `low` reaches a fixed `high` before it can wrap round.
        is_counted = holds if high.step.constant == 0 and not sources else holds & is_monotonic()
        stays_false = (lambda: ~holds & is_monotonic()) if is_signed and not extents else None
        return MaskRun((*extents, is_counted.select(count, 0)), stays_false)


def _stays_in_range(value: Linear, lanes: int) -> Reg:
    """Whether a signed integer is sure to go this many lanes without wrapping round."""
    if value.step.constant is None:
        return value.base.code.constant("i1", 0)
    largest, distance = (1 << (value.base.bits - 1)) - 1, int(value.step.constant) * lanes
    if distance == 0 or abs(distance) > largest:
        return value.base.code.constant("i1", distance == 0)
    return value.base <= largest - distance if distance > 0 else value.base >= -largest - distance
