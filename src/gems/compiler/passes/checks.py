"""Checked mode: puts a `check` of its addresses in front of every access to memory."""

from ..ir import Op, Region, Value
from ..opset import ATOMICS, Effect, does, mask_of

_RELAXED = 1


def insert_checks(body: Region) -> None:
    used = {operand for op in body.walk() for operand in op.operands}
    for region in [body, *(region for op in body.walk() for region in op.regions)]:
        ops = []
        for op in region.ops:
            if does(op, Effect.READS | Effect.WRITES):
                ops.append(_check(op, used))
            ops.append(op)
        region.ops = ops


def _check(access: Op, used: set[Value]) -> Op:
    is_atomic, mask = access.name in ATOMICS, mask_of(access)
    kind = "atomic" if is_atomic else "volatile load" if access.attributes.get("isVolatile") else access.name
    is_ordered = is_atomic and access.attributes.get("sem") != _RELAXED
    # A lock or a flag: the program waits for an ordered atomic, or acts on what it has returned.
    is_awaited = access.name == "atomic_poll" or not used.isdisjoint(access.results)
    attributes = {"access": kind, "synchronises": is_ordered and is_awaited}
    return Op("check", access.operands[:1] + ([mask] if mask else []), attributes, location=access.location)
