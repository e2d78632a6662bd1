"""Checked mode: puts a `check` of its addresses in front of every access to memory."""

from ..checking import Check
from ..ir import Op, Region, Value, make, producer
from ..opset import ATOMICS, LAZY, RELAXED, Effect, does, mask_of


def insert_checks(body: Region, checks: Check) -> None:
    used = {operand for op in body.walk() for operand in op.operands}
    compares_stores = Check.RACES in checks and Check.EQUAL_STORES not in checks
    for region in [body, *(region for op in body.walk() for region in op.regions)]:
        ops = []
        for op in region.ops:
            if does(op, Effect.READS | Effect.WRITES):
                check = _check(op, used, checks)
                if op.name == "store" and compares_stores:
                    ops += _computed_once(op)
                    check.name, check.operands = "check_store", list(op.operands)
                ops.append(check)
            ops.append(op)
        region.ops = ops


def _check(access: Op, used: set[Value], checks: Check) -> Op:
    is_atomic, mask = access.name in ATOMICS, mask_of(access)
    is_volatile = bool(access.attributes.get("isVolatile"))
    is_ordered = is_atomic and access.attributes.get("sem") != RELAXED
    # A lock or a flag: the program waits for an ordered atomic, or acts on what it has returned.
    is_awaited = access.name == "atomic_poll" or not used.isdisjoint(access.results)
    attributes = {
        "access": "atomic" if is_atomic else access.name,
        "may_race": Check.RACES in checks and not is_volatile,
        "synchronises": is_ordered and is_awaited,
    }
    return Op("check", access.operands[:1] + ([mask] if mask else []), attributes, location=access.location)


def _computed_once(store: Op) -> list[Op]:
    """A `copy` of its value, which the check and the store both read."""
    value = store.operands[1]
    if not value.shape or not producer(value, *LAZY):
        return []
    copy = make("copy", [value], value.element, value.shape, store)
    store.operands[1] = copy.result
    return [copy]
