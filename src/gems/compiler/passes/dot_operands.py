"""Chooses each `dot`'s instruction, and brings its operands into the type and layout which that reads.

Both are converted while they are copied. The right one is laid out in panels: strips of columns, as wide
as the register tile, each contiguous in memory.
"""

from ...runtime.target import Target
from ..dot_instructions import choose
from ..ir import F32, Element, Layout, Op, Region, Value, lane_axis, make, producer
from ..opset import FLOAT_CASTS
from .placement import Placer


def pack_dot_operands(body: Region, target: Target) -> None:
    placer = Placer(body)
    packed: dict[tuple[Value, Element, Layout, bool], Value] = {}
    for dot in [op for op in body.walk() if op.name == "dot"]:
        if dot.result.element.is_narrow_float:
            _accumulate_in_f32(dot, placer)
        instruction = choose(dot, target)
        dot.attributes["instruction"] = instruction.name
        element = instruction.operand or dot.result.element
        panels = Layout(instruction.register_tile(dot, target).columns, instruction.group)
        for position, form in enumerate([(Layout(), instruction.is_left_unsigned), (panels, False)]):
            key = (dot.operands[position], element, *form)
            if key not in packed:
                packed[key] = _pack(*key, dot, placer)
            dot.operands[position] = packed[key]


def _accumulate_in_f32(dot: Op, placer: Placer) -> None:
    narrow = dot.results.pop()
    dot.operands[2] = _cast("extf", dot.operands[2], F32, dot, placer)
    wide = dot.add_result(F32, narrow.shape)
    placer.region_of[wide] = placer.region_of[narrow]
    narrow.op = Op("truncf", [wide], location=dot.location, results=[narrow])
    placer.after_operand(narrow.op)


def _pack(
    operand: Value, element: Element, layout: Layout, as_unsigned: bool, dot: Op, placer: Placer
) -> Value:
    # Casts go in front of a transposition, so that one pass over the block does both.
    casts, source = [], operand
    while cast := producer(source, *FLOAT_CASTS):
        casts.append(cast)
        source = cast.operands[0]
    transpose = producer(source, "transpose")
    if transpose and layout.group > 1 and not turns_rows_into_columns(transpose):
        transpose = None
    value = transpose.operands[0] if transpose else operand
    for cast in reversed(casts if transpose else []):
        moved = make(cast.name, [value], cast.result.element, value.shape, cast, **cast.attributes)
        value = placer.after_operand(moved)

    if value.element != element:
        value = _cast("extf" if element.is_float else "extsi", value, element, dot, placer)
    if as_unsigned:
        value = _plus_128(value, dot, placer)
    attributes = layout._asdict() if layout.panel else {}
    if transpose:
        name, attributes = "transpose", transpose.attributes | attributes
    elif layout.panel:
        name = "interleave" if layout.group > 1 else "copy"
    else:
        return value
    return placer.after_operand(make(name, [value], element, operand.shape, dot, **attributes))


def turns_rows_into_columns(transpose: Op) -> bool:
    """Whether the neighbours in a column of its result are neighbours in its operand, and so form words."""
    return bool(transpose.attributes["order"][-2] == lane_axis(transpose.operands[0].shape))


def _plus_128(value: Value, at: Op, placer: Placer) -> Value:
    """int8 as uint8. codegen/dot.py takes away what that adds to the product."""
    sign_bit = placer.at_start(make("constant", [], value.element, value.shape, at, value=-128))
    return placer.after_operand(make("xori", [value, sign_bit], value.element, value.shape, at))


def _cast(name: str, value: Value, element: Element, at: Op, placer: Placer) -> Value:
    return placer.after_operand(make(name, [value], element, value.shape, at))
