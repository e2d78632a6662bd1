"""Tells an exception that merely passes through gems from one that gems' own work raised.

A signal handler can raise anything anywhere, and a `TimeoutError` is even an `OSError`. So code that
answers a failure with a fallback first lets such an exception go on to the caller, whom it is meant for.
"""

import itertools
import traceback
from types import FrameType

# These say that the caller's stack or the machine is exhausted, not that the call can never work.
_EXHAUSTION = (RecursionError, MemoryError)


def reraise_if_foreign(error: BaseException) -> None:
    """Triton wraps whatever is raised while it compiles, so the causes are searched too."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, _EXHAUSTION) or _comes_from_a_signal_handler(cause):
            raise cause from cause.__cause__
        # What was being handled when gems was called is no part of this failure.
        context = cause.__context__ if cause.__suppress_context__ else None
        cause = cause.__cause__ or context


def _comes_from_a_signal_handler(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(_was_given(frame, caller) for caller, frame in itertools.pairwise(frames))


def _was_given(frame: FrameType, interrupted: FrameType) -> bool:
    """Python passes a handler the frame that it interrupts, which a handler may take among its `*args`."""
    for value in frame.f_locals.values():
        if value is interrupted or (type(value) is tuple and any(item is interrupted for item in value)):
            return True
    return False
