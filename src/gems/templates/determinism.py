"""Ops for which torch has no deterministic kernel.

Under `torch.use_deterministic_algorithms` they raise, or warn. Which do depends on torch's version, so a
planner declines such a call and torch decides.
"""

import torch

from ..meta.declining import require
from ..plan.builder import guard_setting, on_cpu


def decline_if_deterministic() -> None:
    require(
        not guard_setting(torch.are_deterministic_algorithms_enabled), "torch has no deterministic kernel"
    )


def decline_if_deterministic_on_gpu() -> None:
    if not on_cpu():
        decline_if_deterministic()
