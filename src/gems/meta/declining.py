"""How a planner says "not mine", so that the stock kernel gives its result or its error."""

from typing import NoReturn


class Declined(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason


def decline(reason: str = "invalid argument") -> NoReturn:
    raise Declined(reason)


def require(condition: object, reason: str = "invalid argument") -> None:
    if not condition:
        raise Declined(reason)
