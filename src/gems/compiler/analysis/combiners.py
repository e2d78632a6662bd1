"""Recognises the reductions and scans that have a neutral element."""

import math

from ..ir import Op


def identity_of(reduce: Op) -> int | float | None:
    """The neutral element of the combiner, such as 0 for a sum; None if it is not known to have one."""
    region, element = reduce.regions[0], reduce.operands[0].element
    combiner = region.ops[0]
    is_plain = (
        len(region.ops) == 2
        and combiner.results == region.yielded
        and set(combiner.operands) == set(region.arguments)
    )
    if not is_plain or element.is_narrow_float:
        return None
    top = 1 << (element.bits - 1)
    identities: dict[str, int | float] = {
        "addf": -0.0, "mulf": 1.0, "maximumf": -math.inf, "minimumf": math.inf,
        "maxnumf": math.nan, "minnumf": math.nan,
        "addi": 0, "muli": 1, "andi": -1, "ori": 0, "xori": 0,
        "maxsi": -top, "minsi": top - 1, "maxui": 0, "minui": -1,
    }  # fmt: skip
    return identities.get(combiner.name)


def absorbs_repeats(reduce: Op, constant: int | float | None) -> bool:
    """Whether combining the total with this value many times gives the same as doing so once."""
    if constant is None or (identity := identity_of(reduce)) is None:
        return False
    return constant == identity or reduce.regions[0].ops[0].name.startswith(("max", "min", "and", "or"))
