"""Carries `pointers += step` through a loop as one scalar.

A block that a loop carries lives in a buffer, where nothing is known of its elements. With only
the distance carried, the block stays a formula and its accesses stay contiguous.
"""

from ..ir import I64, Op, Region, Value, make, producer, replace_uses


def carry_offsets_as_scalars(body: Region) -> None:
    _rewrite(body, body)


def _rewrite(region: Region, body: Region) -> None:
    for op in list(region.ops):
        for inner in op.regions:
            _rewrite(inner, body)
        if op.name == "for":
            for slot in range(len(op.results)):
                if steps := _uniform_steps(op.regions[0], slot):
                    _carry_distance(op, slot, steps, region, body)


def _uniform_steps(loop_body: Region, slot: int) -> list[Value]:
    """The uniform blocks that one iteration adds to a carried block; none if it does more."""
    value, steps = loop_body.yielded[slot], []
    while value.shape and (addition := producer(value, "addptr", "addi")):
        value, step = addition.operands
        if not producer(step, "splat", "constant"):
            return []
        steps.append(step)
    return steps if value is loop_body.arguments[slot + 1] else []


def _carry_distance(loop: Op, slot: int, steps: list[Value], parent: Region, body: Region) -> None:
    loop_body, initial = loop.regions[0], loop.operands[slot + 3]
    element = I64 if initial.element.pointee else initial.element
    old_argument, old_result = loop_body.arguments[slot + 1], loop.results[slot]
    distance = loop_body.arguments[slot + 1] = Value(element)
    loop.results[slot] = Value(element, op=loop)

    def moved(by: Value) -> list[Op]:
        splat = make("splat", [by], element, initial.shape, loop)
        name = "addptr" if initial.element.pointee else "addi"
        return [splat, make(name, [initial, splat.result], initial.element, initial.shape, loop)]

    inside, after = moved(distance), moved(loop.results[slot])
    advance: list[Op] = []
    for step in steps:
        if splat := producer(step, "splat"):
            amount = splat.operands[0]
        else:
            assert step.op is not None
            advance.append(make("constant", [], step.element, (), loop, **step.op.attributes))
            amount = advance[-1].result
        if amount.element != element:
            advance.append(make("extsi", [amount], element, (), loop))
            amount = advance[-1].result
        advance.append(make("addi", [distance, amount], element, (), loop))
        distance = advance[-1].result

    zero = make("constant", [], element, (), loop, value=0)
    loop.operands[slot + 3] = zero.result
    loop_body.yielded[slot] = distance
    loop_body.ops = [*inside, *loop_body.ops[:-1], *advance, loop_body.ops[-1]]
    position = parent.ops.index(loop)
    parent.ops[position : position + 1] = [zero, loop, *after]
    replace_uses(body, {old_argument: inside[-1].result, old_result: after[-1].result})
