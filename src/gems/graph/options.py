"""What `torch.compile`'s `options` may say to gems."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..dispatch.policy import Policy
from ..environment import is_switched_on

_NAMES = ("freeze", "print_plan", "random")


class Options(NamedTuple):
    freeze: bool
    print_plan: bool
    policy: Policy

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        if unknown := [name for name in given if name not in _NAMES]:
            raise ValueError(f"the gems back end has no option {unknown[0]!r}; it has {', '.join(_NAMES)}")
        switches = {"freeze": given.get("freeze", False)}
        switches["print_plan"] = given.get("print_plan", is_switched_on("GEMS_PRINT_PLAN"))
        for name, value in switches.items():
            if not isinstance(value, bool):
                raise ValueError(f"the option {name} must be True or False, not {value!r}")
        return cls(**switches, policy=Policy.of(force=False, random=given.get("random")))
