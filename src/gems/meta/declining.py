"""How a planner says "not mine", so that the stock kernel gives its result or its error."""

from typing import NoReturn


class Declined(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason


def decline(reason: str = "invalid argument") -> NoReturn:
    raise Declined(reason)


def require(condition: object, reason: str = "invalid argument", *sizes: object) -> None:
    """`sizes` fill the braces in `reason`. An f-string would specialise symbolic ones, even on success."""
    if not condition:
        raise Declined(reason.format(*sizes) if sizes else reason)
