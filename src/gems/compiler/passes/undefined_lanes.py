"""Checked mode: stops a program when a lane that a load has left undefined reaches a result.

As in MemorySanitizer (Stepanov and Serebryany, 2015), each value that may hold such lanes gets a shadow of
its shape, which is computed beside it. A lane of the shadow is 0 where the value is defined, and else the
number of a load that is to blame. Assertions look at the shadows of what is stored, of addresses, and of what
decides a branch.
"""

from collections.abc import Sequence
from functools import reduce

from ..analysis.undefined import Taints, Undefined, has_plain_combiner, lacks_other
from ..checking import UNDEFINED_LANES
from ..ir import F32, I32, Op, Region, Value, make, producer
from ..op_builder import OpBuilder
from ..opset import ELEMENTWISE, OPS, Effect, does, mask_of, operand_named

# With this as one operand, the other does not matter.
_ABSORBING = {"andi": 0, "muli": 0, "mulf": 0, "ori": -1}


def track_undefined_lanes(body: Region) -> None:
    lines = dict.fromkeys(op.location for op in body.walk() if op.name == "load" and lacks_other(op))
    if lines:
        _Tracker(Undefined(body), {line: k for k, line in enumerate(lines, 1)}).region(body)


class _Tracker:
    def __init__(self, undefined: Undefined, numbers: dict[str, int]) -> None:
        self.undefined, self.numbers = undefined, numbers
        self.shadows: dict[Value, Value] = {}

    def region(self, region: Region, receivers: Sequence[Value] = (), is_combiner: bool = False) -> None:
        """`receivers` take what it yields. It now yields the shadows for them too."""
        ops: list[Op] = []
        for op in region.ops:
            code = _Shadowing(self, op, ops)
            if not is_combiner:
                code.check_operands()
            if op is region.ops[-1]:
                op.operands += code.shadows_for(op.operands, receivers)
            elif op.regions and not (op.name in ("reduce", "scan") and has_plain_combiner(op)):
                self.pass_through_regions(op, code, is_combiner)
                continue
            elif any(map(self.undefined.of, op.results)):
                self.shadows.update(zip(op.results, code.shadows_of_results(), strict=True))
            ops.append(op)
        region.ops = ops

    def pass_through_regions(self, op: Op, code: "_Shadowing", is_combiner: bool) -> None:
        """Gives the op, and its regions, a shadow beside each value that needs one."""
        first, last, results = op.regions[0], op.regions[-1], op.results
        if op.name == "for":
            op.operands += code.shadows_for(op.operands, results)
            first.arguments = self.with_shadows(first.arguments)
            self.region(first, results)
        elif op.name == "while":
            tested = first.arguments
            op.operands += code.shadows_for(op.operands, tested)
            first.arguments, last.arguments = self.with_shadows(tested), self.with_shadows(last.arguments)
            self.region(first, results)
            self.region(last, tested)
        elif op.name == "if":
            for arm in op.regions:
                self.region(arm, results, is_combiner)
        elif op.name == "map_elementwise":
            pack = op.attributes["pack"]
            op.operands += code.shadows_for(op.operands, first.arguments[::pack])
            first.arguments = self.with_shadows(first.arguments)
            self.region(first, [result for result in results for _ in range(pack)], is_combiner=True)
        else:
            left, right = first.arguments[: len(results)], first.arguments[len(results) :]
            op.operands += code.shadows_for(op.operands, results)
            first.arguments = self.with_shadows(left) + self.with_shadows(right)
            self.region(first, results, is_combiner=True)
        op.results = self.with_shadows(results)
        code.ops.append(op)
        if op.name == "if" and is_combiner and (deciding := self.shadows.get(op.operands[0])):
            self.shadows.update({result: code.merged(code.shadow(result), deciding) for result in results})

    def with_shadows(self, values: list[Value]) -> list[Value]:
        new = {value: Value(I32, value.shape, value.op) for value in values if self.undefined.of(value)}
        self.shadows.update(new)
        return [*values, *new.values()]


class _Shadowing(OpBuilder):
    """The code that goes in front of one op."""

    def __init__(self, tracker: _Tracker, op: Op, ops: list[Op]) -> None:
        super().__init__(op, ops)
        self.undefined, self.numbers, self.shadows = tracker.undefined, tracker.numbers, tracker.shadows

    def shadow(self, value: Value) -> Value:
        return self.shadows.get(value) or self.constant(I32, value.shape, 0)

    def shadows_for(self, values: list[Value], receivers: Sequence[Value]) -> list[Value]:
        """Of the last of `values`, which go to `receivers`."""
        passed = zip(values[len(values) - len(receivers) :], receivers, strict=True)
        return [self.shadow(value) for value, receiver in passed if self.undefined.of(receiver)]

    def check_operands(self) -> None:
        op = self.at
        if op.name == "load":
            self._check_address_of_load()
        elif does(op, Effect.READS | Effect.WRITES):
            kind, mask = "store" if op.name == "store" else "atomic", mask_of(op)
            for name, value in zip(OPS[op.name].operands.split(), op.operands, strict=False):
                role = {"pointer": "address", "mask?": "mask"}.get(name, "value")
                self._check(f"the {role} of this {kind}", value, None if role == "mask" else mask)
        elif op.name == "for":
            for bound in op.operands[:3]:
                self._check("the range of this loop", bound)
        elif op.name in ("if", "condition") or (op.name == "assert" and not _guards_overflow(op)):
            self._check("this condition", op.operands[0])

    def _check_address_of_load(self) -> None:
        """Only an address that could lie far outside its tensor is a fault.

        One that is clamped into range, or whose mask is undefined too, just makes the loaded value undefined.
        """
        pointer, mask = self.at.operands[0], mask_of(self.at)
        if taints := frozenset(t for t in self.undefined.of(pointer, under=mask) if t.is_unbounded):
            shadow = self.shadow(pointer)
            if mask:
                shadow = self.select(self._is_certainly(mask, 1), shadow, 0)
            self._assert_defined("the address of this load", shadow, taints)

    def _check(self, what: str, value: Value, mask: Value | None = None) -> None:
        if taints := self.undefined.of(value, under=mask):
            shadow = self.shadow(value)
            self._assert_defined(what, self.select(mask, shadow, 0) if mask else shadow, taints)

    def _assert_defined(self, what: str, shadow: Value, taints: Taints) -> None:
        blamed = self._largest(shadow)
        for line in sorted({taint.load for taint in taints}):
            message = f"{what} {UNDEFINED_LANES} at {line}, which has no `other`"
            is_innocent = self.compare("ne", blamed, self.numbers[line])
            self.ops.append(Op("assert", [is_innocent], {"message": message}, location=self.at.location))

    def shadows_of_results(self) -> list[Value]:
        op = self.at
        if op.name in ELEMENTWISE:
            return [self._elementwise()] * len(op.results)
        if op.name == "load":
            return [self._load()]
        if op.name == "dot":
            return [self._dot()]
        if op.name in ("reduce", "scan"):
            return [self._combined(op.name, self.shadow(op.operands[0]), "maxui", **op.attributes)]
        if op.name == "gather":
            block, indices = op.operands
            taken = self.emit("gather", [self.shadow(block), indices], I32, indices.shape, **op.attributes)
            return [self.merged(taken, self.shadow(indices))]
        if op.name == "histogram":
            counted = self.shadow(op.operands[0])
            if mask := mask_of(op):
                counted = self.merged(self.select(mask, counted, 0), self.shadow(mask))
            return [self.emit("splat", [self._largest(counted)], I32, op.result.shape)]
        # The rest only move elements, and so move their shadows.
        moving = Op(op.name, list(map(self.shadow, op.operands)), dict(op.attributes), location=op.location)
        self.ops.append(moving)
        return [moving.add_result(I32, result.shape) for result in op.results]

    def _elementwise(self) -> Value:
        op = self.at
        if op.name == "select":
            condition, chosen, otherwise = op.operands
            shadow = self.select(condition, self.shadow(chosen), self.shadow(otherwise))
            if (deciding := self.shadows.get(condition)) and not condition.shape and shadow.shape:
                deciding = self.emit("splat", [deciding], I32, shadow.shape)
            return self.merged(shadow, deciding) if deciding else shadow
        if swap := _swapped_pairs(op):
            shadow, axis = self.shadow(swap.operands[0]), swap.attributes["axis"]
            both = self._combined("reduce", shadow, "xori", axis=axis)
            return self.apply("xori", shadow, self.repeat(both, axis, 2))
        if op.name in _ABSORBING:
            pairs = (op.operands, op.operands[::-1])
            return self.merged(*(self._unless_absorbed(x, y) for x, y in pairs if x in self.shadows))
        return self.merged(*(self.shadows[x] for x in op.operands if x in self.shadows))

    def _unless_absorbed(self, x: Value, y: Value) -> Value:
        if not self._vanishes_times_zero(x):
            return self.shadows[x]
        return self.select(self._is_certainly(y, _ABSORBING[self.at.name]), 0, self.shadows[x])

    def _vanishes_times_zero(self, x: Value) -> bool:
        return not (x.element.is_float and self.undefined.is_unbounded(x))

    def _load(self) -> Value:
        op, mask = self.at, mask_of(self.at)
        if mask is None:
            return self.shadow(op.operands[0])
        other = operand_named(op, "other")
        masked_off = self.shadow(other) if other else self.numbers[op.location]
        return self.merged(self.select(mask, self.shadow(op.operands[0]), masked_off), self.shadow(mask))

    def _dot(self) -> Value:
        """An undefined element spoils its row of the product, or on the right its column."""
        left, right, accumulator = self.at.operands
        shape, shadows = accumulator.shape, [self.shadow(accumulator)]
        for x, y, is_left in ((left, right, True), (right, left, False)):
            if (shadow := self.shadows.get(x)) is None:
                continue
            axis = len(shape) - (1 if is_left else 2)
            spread = self.repeat(self._combined("reduce", shadow, "maxui", axis=axis), axis, shape[axis])
            if self._vanishes_times_zero(x):
                factors = [self.compare("ne", shadow, 0), self.apply("xori", self._is_certainly(y, 0), 1)]
                spread = self.select(self._meet(*(factors if is_left else factors[::-1])), spread, 0)
            shadows.append(spread)
        return self.merged(*shadows)

    def _meet(self, left: Value, right: Value) -> Value:
        """For two matrices of flags, where their product has a term in which both are set."""
        factors, shape = [self.cast("uitofp", flags, F32) for flags in (left, right)], self.at.result.shape
        return self.compare("ogt", self.emit("dot", [*factors, self.constant(F32, shape, 0)], F32, shape), 0)

    def merged(self, *shadows: Value) -> Value:
        return reduce(lambda a, b: self.apply("maxui", a, b), dict.fromkeys(shadows))

    def _is_certainly(self, value: Value, number: int) -> Value:
        """Where it is defined, and equals that number."""
        is_equal = self.compare("oeq" if value.element.is_float else "eq", value, number)
        return self.apply("andi", is_equal, self.compare("eq", self.shadow(value), 0))

    def _largest(self, shadow: Value) -> Value:
        while shadow.shape:
            shadow = self._combined("reduce", shadow, "maxui", axis=0)
        return shadow

    def _combined(self, name: str, shadow: Value, combiner: str, axis: int, reverse: bool = False) -> Value:
        """A reduction or a scan."""
        step = make(combiner, [Value(I32), Value(I32)], I32, (), self.at)
        shape = shadow.shape if name == "scan" else shadow.shape[:axis] + shadow.shape[axis + 1 :]
        result = self.emit(name, [shadow], I32, shape, axis=axis, reverse=reverse)
        self.ops[-1].regions = [Region(list(step.operands), [step, Op("yield", [step.result])])]
        return result


def _guards_overflow(assertion: Op) -> bool:
    """Whether Triton's debug mode added it. Those test every lane, also the ones that are thrown away."""
    return "overflow detected for operation" in assertion.attributes["message"]


def _swapped_pairs(op: Op) -> Op | None:
    """The reduction in `x ^ xor_sum(x)` over an axis of two, with which `tl.flip` swaps elements."""
    if op.name != "xori":
        return None
    for x, total in (op.operands, op.operands[::-1]):
        while view := producer(total, "broadcast", "expand_dims", "splat"):
            total = view.operands[0]
        found = producer(total, "reduce")
        if found and found.operands == [x] and found.regions[0].ops[0].name == "xori":
            return found if x.shape[found.attributes["axis"]] == 2 else None
    return None
