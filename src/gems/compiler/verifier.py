"""Checks that the IR is well formed: each op against its row of the table, SSA form, and types."""

import os
from collections.abc import Callable, Sequence

from ..runtime.errors import CompileError
from .dot_instructions import INSTRUCTIONS
from .ir import I1, Element, Layout, Op, Region, Shape, Value
from .opset import ARITHMETIC, ELEMENTWISE, OPS, TERMINATORS, Effect, does, mask_of, operand_named


def is_requested() -> bool:
    """Whether to verify after every pass. What comes from Triton is always verified."""
    return os.environ.get("GEMS_VERIFY_IR") == "1"


def verify(body: Region, stage: str) -> None:
    """`stage` names what made this IR."""
    try:
        _verify_region(body, None, set(), set())
    except _MalformedError as error:
        raise CompileError(f"the IR is malformed after `{stage}`: {error}") from None


class _MalformedError(Exception):
    pass


def _require(op: Op, holds: object, complaint: str) -> None:
    if not holds:
        raise _MalformedError(f"{op.location}: `{op.name}` {complaint}")


def _verify_region(region: Region, owner: Op | None, visible: set[Value], defined: set[Value]) -> None:
    """`visible` are the values in scope, and `defined` all that have been seen."""
    terminator = "condition" if owner and owner.name == "while" and region is owner.regions[0] else "yield"
    if not region.ops or region.ops[-1].name != terminator:
        raise _MalformedError(f"a region does not end in `{terminator}`")
    visible = visible.union(region.arguments)
    for op in region.ops:
        _verify_against_table(op)
        _require(op, op.name not in TERMINATORS or op is region.ops[-1], "is not the last of its region")
        _require(op, visible.issuperset(op.operands), "uses a value that is not defined at that point")
        for inner in op.regions:
            _verify_region(inner, op, visible, defined)
        for result in op.results:
            _require(op, result.op is op and result not in defined, "has a result that is defined elsewhere")
            _require(op, all(size.bit_count() == 1 for size in result.shape), "has a size that is not 2^n")
        _require(op, _is_well_typed(op), "has operands, results or regions whose types do not agree")
        visible.update(op.results)
        defined.update(op.results)


def _verify_against_table(op: Op) -> None:
    _require(op, op.name in OPS, "is not in the table of ops")
    info, count = OPS[op.name], len(op.operands)
    names = info.operands.split()
    fewest = sum(name[-1] not in "?*" for name in names)
    most = count if info.operands.endswith("*") else len(names)
    _require(op, fewest <= count <= most, f"has {count} operands for ({info.operands})")
    _require(op, info.results in (None, len(op.results)), f"has {len(op.results)} results")
    _require(op, info.regions == len(op.regions), f"has {len(op.regions)} regions")
    for name in info.attributes.split():
        _require(op, name in op.attributes, f"lacks the attribute `{name}`")
    for name, attribute in op.attributes.items():
        # A value in there would be a use that no pass sees.
        _require(op, _is_literal(attribute), f"has more than numbers and text in its attribute `{name}`")


def _is_literal(attribute: object) -> bool:
    if isinstance(attribute, tuple):
        return all(map(_is_literal, attribute))
    return isinstance(attribute, int | float | str)


def _is_well_typed(op: Op) -> bool:
    try:
        if op.name in _TYPE_RULES:
            return _TYPE_RULES[op.name](op)
        if op.name in ELEMENTWISE:
            return _elementwise(op)
        return _access(op) if does(op, Effect.READS | Effect.WRITES) else True
    except (LookupError, TypeError, ValueError):  # An axis, or a value, that is not there.
        return False


def _types(values: Sequence[Value]) -> list[tuple[Element, Shape]]:
    return [(value.element, value.shape) for value in values]


def _agree(first: Sequence[Value], *others: Sequence[Value]) -> bool:
    return all(_types(first) == _types(other) for other in others)


def _gives(op: Op, shape: Sequence[int]) -> bool:
    """Whether the results have this shape, and the first operand's element."""
    return all((r.element, r.shape) == (op.operands[0].element, tuple(shape)) for r in op.results)


def _is_flag(value: Value, shape: Shape = ()) -> bool:
    return (value.element, value.shape) == (I1, shape)


def _elementwise(op: Op) -> bool:
    if op.name in ARITHMETIC:
        return all(_agree([operand], op.results) for operand in op.operands)
    return all(value.shape == op.result.shape for value in (*op.operands, *op.results))


def _select(op: Op) -> bool:
    condition, chosen, otherwise = op.operands
    return (_is_flag(condition) or _is_flag(condition, chosen.shape)) and _agree(
        op.results, [chosen], [otherwise]
    )


def _access(op: Op) -> bool:
    pointer, mask = op.operands[0], mask_of(op)
    data = [value for name in ("value", "other", "expected") if (value := operand_named(op, name))]
    if op.name != "atomic_poll":
        data += op.results
    is_masked_well = mask is None or _is_flag(mask, pointer.shape)
    return is_masked_well and all(each == (pointer.element.pointee, pointer.shape) for each in _types(data))


def _expand_dims(op: Op) -> bool:
    shape, axis = op.operands[0].shape, op.attributes["axis"]
    return _gives(op, (*shape[:axis], 1, *shape[axis:]))


def _broadcast(op: Op) -> bool:
    sizes = zip(op.operands[0].shape, op.result.shape, strict=True)
    return _gives(op, op.result.shape) and all(before in (1, after) for before, after in sizes)


def _permutation(op: Op) -> bool:
    shape, order = op.operands[0].shape, op.attributes["order"]
    return sorted(order) == list(range(len(shape))) and _gives(op, [shape[axis] for axis in order])


def _dot(op: Op) -> bool:
    left, right, accumulator, *extents = op.operands
    *batch, rows, columns = op.result.shape
    depth = left.shape[-1]
    return (
        (left.shape, right.shape) == ((*batch, rows, depth), (*batch, depth, columns))
        and _agree([accumulator], op.results)
        and [extent.shape for extent in extents] in ([], [(), (), ()])
        and ("instruction" not in op.attributes or _suits_its_instruction(op))
    )


def _suits_its_instruction(dot: Op) -> bool:
    instruction, (left, right) = INSTRUCTIONS[dot.attributes["instruction"]], dot.operands[:2]
    layout = Layout.of(right)
    return (
        left.element == right.element == (instruction.operand or dot.result.element)
        and Layout.of(left) == Layout()
        and layout.panel > 0
        and layout.group == instruction.group
    )


def _reduce_or_scan(op: Op) -> bool:
    combiner, shape = op.regions[0], list(op.operands[0].shape)
    has_one_shape = all(list(operand.shape) == shape for operand in op.operands)
    if op.name == "reduce":
        del shape[op.attributes["axis"]]
    scalars = [Value(operand.element) for operand in op.operands]
    return (
        has_one_shape
        and _agree(combiner.arguments, scalars * 2)
        and _agree(combiner.yielded, scalars)
        and _agree(op.results, [Value(operand.element, tuple(shape)) for operand in op.operands])
    )


def _for(op: Op) -> bool:
    (body,) = op.regions
    counter, *carried = body.arguments
    return _agree(op.operands[:3], [counter] * 3) and _agree(
        op.results, op.operands[3:], carried, body.yielded
    )


def _while(op: Op) -> bool:
    test, body = op.regions
    condition, *passed = test.yielded
    return (
        _is_flag(condition)
        and _agree(op.operands, test.arguments, body.yielded)
        and _agree(op.results, passed, body.arguments)
    )


_TYPE_RULES: dict[str, Callable[[Op], bool]] = {
    "select": _select,
    "splat": lambda op: not op.operands[0].shape and _gives(op, op.result.shape),
    "make_range": lambda op: op.result.shape == (op.attributes["end"] - op.attributes["start"],),
    "expand_dims": _expand_dims,
    "broadcast": _broadcast,
    **dict.fromkeys(("trans", "permute", "transpose"), _permutation),
    "reshape": lambda op: op.result.numel == op.operands[0].numel and _gives(op, op.result.shape),
    "gather": lambda op: _gives(op, op.operands[1].shape),
    "split": lambda op: op.operands[0].shape[-1] == 2 and _gives(op, op.operands[0].shape[:-1]),
    "join": lambda op: _agree(op.operands[:1], op.operands[1:]) and _gives(op, (*op.operands[0].shape, 2)),
    "cat": lambda op: (
        _agree(op.operands[:1], op.operands[1:]) and op.result.numel == 2 * op.operands[0].numel
    ),
    **dict.fromkeys(("copy", "interleave"), lambda op: _agree(op.operands[:1], op.results)),
    "dot": _dot,
    **dict.fromkeys(("reduce", "scan"), _reduce_or_scan),
    "for": _for,
    "while": _while,
    "if": lambda op: _is_flag(op.operands[0]) and _agree(op.results, *(arm.yielded for arm in op.regions)),
}
