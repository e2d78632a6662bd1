"""Rewrites `dot_scaled` as ops that decode and scale its operands, and a plain `dot`.

The formats are those of the Open Compute Project's microscaling specification: each run of elements along
the inner dimension shares a scale. That is e8m0, a bare exponent, or else an fp8 number.
"""

import math

from ..ir import BF16, F16, F32, I16, I32, Op, Region, Value
from ..op_builder import OpBuilder


def expand_scaled_dots(region: Region) -> None:
    ops: list[Op] = []
    for op in region.ops:
        for inner in op.regions:
            expand_scaled_dots(inner)
        if op.name == "dot_scaled":
            _Expander(op, ops).expand()
        ops.append(op)
    region.ops = ops


class _Expander(OpBuilder):
    """Appends to `ops`, and turns `dot` itself into the plain one."""

    def __init__(self, dot: Op, ops: list[Op]) -> None:
        super().__init__(dot, ops)
        self.last = len(dot.result.shape) - 1

    def expand(self) -> None:
        dot, attributes, last = self.at, self.at.attributes, self.last
        operands = iter(dot.operands)
        left, right, accumulator, left_scale, right_scale = (
            next(operands) if is_present else None for is_present in attributes["operandSegmentSizes"]
        )
        assert left and right and accumulator
        is_exact_in_bf16 = _fits_bf16(left, left_scale) and _fits_bf16(right, right_scale)
        left = self.decoded(left, last if attributes.get("lhs_k_pack", True) else last - 1)
        right = self.decoded(right, last - 1 if attributes.get("rhs_k_pack", True) else last)
        if left_scale:
            left = self.scaled(left, left_scale, last)
        if right_scale:  # It comes as [columns, runs].
            right = self.scaled(right, self.last_axes_swapped(right_scale), last - 1)
        if is_exact_in_bf16:
            left, right = self.cast("truncf", left, BF16), self.cast("truncf", right, BF16)
        dot.name, dot.operands, dot.attributes = "dot", [left, right, accumulator], {}

    def decoded(self, block: Value, packed_axis: int) -> Value:
        """In fp32. A block of integers holds two e2m1 numbers in each byte, the first in its low half."""
        if block.element.is_float:
            return self.cast("extf", block, F32)
        pairs = self.emit("join", [block, self.apply("shrui", block, 4)], block.element, (*block.shape, 2))
        if packed_axis != self.last:
            pairs = self.last_axes_swapped(pairs)
        codes = self.cast("extui", self.merged(pairs, packed_axis), I16)
        # Its sign, exponent and mantissa move to where fp16 has them. The value is then too small by 2^14,
        # since fp16's exponent has a bias of 15 and e2m1's of 1.
        sign = self.apply("shli", self.apply("andi", codes, 0b1000), 12)
        magnitude = self.apply("shli", self.apply("andi", codes, 0b0111), 9)
        small = self.cast("bitcast", self.apply("ori", sign, magnitude), F16)
        return self.apply("mulf", self.cast("extf", small, F32), 2.0**14)

    def scaled(self, block: Value, scales: Value, axis: int) -> Value:
        before, runs, after = scales.shape[:axis], scales.shape[axis], scales.shape[axis + 1 :]
        if (before, after) != (block.shape[:axis], block.shape[axis + 1 :]):
            raise self.at.unsupported("needs scales with the same batch as their operand")
        factors = self.cast("extf", scales, F32) if scales.element.is_float else self.powers_of_two(scales)
        factors = self.repeat(factors, axis + 1, block.shape[axis] // runs)
        return self.apply("mulf", block, self.merged(factors, axis))

    def powers_of_two(self, exponents: Value) -> Value:
        """e8m0 is fp32's exponent field, except that 0 stands for 2^-127, and 255 for NaN."""
        exponents = self.cast("extui", exponents, I32)
        bits = self.apply("maxui", self.apply("shli", exponents, 23), 1 << 22)
        return self.select(self.compare("eq", exponents, 255), math.nan, self.cast("bitcast", bits, F32))

    def merged(self, block: Value, axis: int) -> Value:
        """With `axis` and the next one as one."""
        shape = (*block.shape[:axis], math.prod(block.shape[axis : axis + 2]), *block.shape[axis + 2 :])
        return self.emit("reshape", [block], block.element, shape)

    def last_axes_swapped(self, block: Value) -> Value:
        *batch, rows, columns = range(len(block.shape))
        order = (*batch, columns, rows)
        return self.emit("trans", [block], block.element, tuple(block.shape[k] for k in order), order=order)


def _fits_bf16(block: Value, scales: Value | None) -> bool:
    """Whether the scaled elements have at most eight significant bits. An fp8 number has at most four."""
    has_fp8_scales = scales is not None and scales.element.is_float
    return block.element.bits == 8 or (block.element == BF16 and not has_fp8_scales)
