"""What the user chose with `enable`'s `force` and `random`, and what that leaves to torch.

Each registered overload has a policy of its own, since `force` may name some and not others.
"""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

import torch

from ..environment import is_switched_on
from ..interop.torch_internals import Overload, arguments_of, type_of
from ..meta.declining import require
from .registry import Operator

Random = Literal["torch", "fast"]
RANDOM_CHOICES = get_args(Random)

# torch's `multinomial` ranks its noisy weights with this overload, and gems breaks ties in another way.
_DECIDES_DRAWS = {"topk.values"}


class Policy(NamedTuple):
    is_forced: bool  # Whether gems also takes the calls on which torch is faster.
    may_draw: bool  # Whether gems' Philox may stand in for torch's random numbers.

    @classmethod
    def of(cls, force: bool, random: Random | None) -> "Policy":
        """For the overloads that `force` does not name. Names never have a say in `may_draw`."""
        if random is not None and random not in RANDOM_CHOICES:
            raise ValueError(f'random must be "torch" or "fast", not {random!r}')
        is_forced = bool(force) or is_switched_on("GEMS_FORCE")
        return cls(is_forced, is_forced if random is None else random == "fast")

    def allows(self, operator: Operator) -> bool:
        """Whether the operator may be registered. No table of defaults has a say in this."""
        if self.may_draw or dropout_position(operator.overload) is not None:
            return True
        return not is_seeded(operator.overload) and operator.name not in _DECIDES_DRAWS

    def restricted(self, operator: Operator) -> Operator:
        """The operator, with a planner that declines attention's dropout unless gems may draw."""
        position = dropout_position(operator.overload)
        if self.may_draw or position is None:
            return operator

        def without_dropout(*arguments: Any, **named: Any) -> Any:
            require(arguments[position] == 0, "dropout")
            return operator.planner(*arguments, **named)

        return replace(operator, planner=without_dropout, dynamic=operator.dynamic - {"dropout_p"})


def is_seeded(overload: Overload) -> bool:
    """Whether some of its calls draw random numbers."""
    return torch.Tag.nondeterministic_seeded in overload.tags or any(
        "Generator" in type_of(argument) for argument in arguments_of(overload)
    )


def dropout_position(overload: Overload) -> int | None:
    """Attention's overloads, in both passes, depend on random numbers only if this argument is not 0."""
    names = [argument.name for argument in arguments_of(overload) if not argument.kwarg_only]
    return names.index("dropout_p") if "dropout_p" in names else None
