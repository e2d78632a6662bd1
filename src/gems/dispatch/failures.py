"""What becomes of a call whose plan cannot be made: torch serves it, and the user is warned once."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from triton import knobs
from triton.compiler.errors import CompilationError

from ..meta.declining import decline
from ..plan.builder import NeedsData
from ..plan.launch import BuildError
from ..plan.steps import Plan
from ..runtime.errors import KernelAssertionError, KernelCheckError
from ..runtime.interruptions import reraise_if_foreign
from ..runtime.locks import is_compiling
from ..warning import KernelWarning
from .planning import Planning

_OWN_FILES = (str(Path(__file__).parents[1]) + "/", "<gems")
_warned: set[str] = set()


def require_compiler() -> None:
    """Declines the call at hand, but no later one, if no kernel can be compiled just now."""
    if knobs.runtime.interpret:
        decline("TRITON_INTERPRET is set")
    if is_compiling.get():
        decline("called from a signal handler or a finaliser")


def plan_or_warn(
    planning: Planning, arguments: Sequence[Any], run_now: Callable[[Plan], Any] | None = None
) -> Plan:
    """`Planning.plan`, with a plan that declines in place of a failure that would only happen again."""
    try:
        return planning.plan(arguments, run_now)
    except Exception as error:
        reason = warn_of_failure(planning.operator.name, error)
    return Plan(torch.device(planning.backend.device_type), [], reason)


def warn_of_failure(name: str, error: Exception) -> str:
    """Returns the reason to decline. Raises the error if it is meant for the caller."""
    if isinstance(error, NeedsData | KernelAssertionError | KernelCheckError | torch.OutOfMemoryError):
        raise error
    if isinstance(error, BuildError):
        cause: BaseException = error.__cause__ or error
        while isinstance(cause.__cause__, CompilationError):  # To the innermost function.
            cause = cause.__cause__
        if isinstance(cause, torch.OutOfMemoryError):
            raise cause from None
        reason, explanation = "kernel failed to compile", "having failed to build a kernel"
    else:
        reraise_if_foreign(error)
        cause, reason, explanation = error, "planner failed", "because of a bug in its planner"
    if name not in _warned:
        message = f"gems leaves {name} to torch, {explanation}: {type(cause).__name__}: {cause}"
        warnings.warn(message, KernelWarning, stacklevel=_frames_within_gems() + 1)
        _warned.add(name)
    return reason


def _frames_within_gems() -> int:
    """From the caller's outwards."""
    count, frame = -1, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_OWN_FILES):
        count, frame = count + 1, frame.f_back
    return count
