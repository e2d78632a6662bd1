"""Environment variables that switch something on or off."""

import os

_MEANINGS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


def is_switched_on(name: str, default: bool = False) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value and value not in _MEANINGS:
        raise ValueError(f"{name} is {value!r}; it must be 1 or 0")
    return _MEANINGS.get(value, default)
