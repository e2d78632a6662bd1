"""Brings the operands of `dot` into the type and layout that its register tile reads.

Both are widened to the accumulator's type while they are copied. The right one is laid out in
panels: strips of columns, as wide as the tile, each contiguous in memory.
"""

from ..ir import F32, Element, Op, Region, Value, make, producer
from ..opset import FLOAT_CASTS
from .placement import Placer


def pack_dot_operands(body: Region) -> None:
    placer = Placer(body)
    packed: dict[tuple[Value, bool], Value] = {}
    for dot in [op for op in body.walk() if op.name == "dot"]:
        if dot.result.element.is_narrow_float:
            _accumulate_in_f32(dot, placer)
        for position, panels in enumerate((False, True)):
            key = (dot.operands[position], panels)
            if key not in packed:
                packed[key] = _pack(key[0], dot, panels, placer)
            dot.operands[position] = packed[key]


def _accumulate_in_f32(dot: Op, placer: Placer) -> None:
    narrow = dot.results.pop()
    dot.operands[2] = _cast("extf", dot.operands[2], F32, dot, placer)
    wide = dot.add_result(F32, narrow.shape)
    placer.region_of[wide] = placer.region_of[narrow]
    narrow.op = Op("truncf", [wide], location=dot.location, results=[narrow])
    placer.after_operand(narrow.op)


def _pack(operand: Value, dot: Op, panels: bool, placer: Placer) -> Value:
    # Casts go in front of a transposition, so that one pass over the block does both.
    casts, source = [], operand
    while cast := producer(source, *FLOAT_CASTS):
        casts.append(cast)
        source = cast.operands[0]
    transpose = producer(source, "transpose")
    value = transpose.operands[0] if transpose else operand
    for cast in reversed(casts if transpose else []):
        moved = make(cast.name, [value], cast.result.element, value.shape, cast, **cast.attributes)
        value = placer.after_operand(moved)

    element = dot.result.element
    if value.element != element:
        value = _cast("extf" if element.is_float else "extsi", value, element, dot, placer)
    if not transpose and not panels:
        return value
    name, attributes = ("transpose", transpose.attributes) if transpose else ("copy", {})
    return placer.after_operand(make(name, [value], element, operand.shape, dot, panels=panels, **attributes))


def _cast(name: str, value: Value, element: Element, at: Op, placer: Placer) -> Value:
    return placer.after_operand(make(name, [value], element, value.shape, at))
