"""Checked mode at run time: what `check` ops call, and the launch that explains their faults."""

import os
from enum import Flag, auto

# In the message of each assertion that passes/undefined_lanes.py makes.
UNDEFINED_LANES = "depends on masked-off lanes of the load"


class Check(Flag):
    BOUNDS = auto()
    RACES = auto()
    UNDEFINED = auto()
    EQUAL_STORES = auto()  # They count as a race too.


UNCHECKED = Check(0)

_BY_NAME = {
    **dict.fromkeys(("", "0", "false", "no", "off"), UNCHECKED),
    **dict.fromkeys(("1", "true", "yes", "on"), Check.BOUNDS | Check.RACES | Check.UNDEFINED),
    "all": ~UNCHECKED,
    "bounds": Check.BOUNDS,
    "races": Check.BOUNDS | Check.RACES,
    "undefined": Check.BOUNDS | Check.UNDEFINED,
    "equal-stores": Check.BOUNDS | Check.RACES | Check.EQUAL_STORES,
}


def _names() -> list[str]:
    return [name.strip() for name in os.environ.get("GEMS_CHECK", "").lower().split(",")]


def is_requested() -> bool:
    return any(_BY_NAME.get(name) != UNCHECKED for name in _names())


def requested() -> Check:
    checks = UNCHECKED
    for name in _names():
        if name not in _BY_NAME:
            raise ValueError(
                f"GEMS_CHECK names {name!r}; it takes 0, 1, all, "
                "or a list of bounds, races, undefined and equal-stores"
            )
        checks |= _BY_NAME[name]
    return checks
