"""Who is told of a GPU. torch, Triton and gems are not: they would call its driver."""

import inspect
import os
from functools import cache
from types import FrameType

import torch

_TOLD_THE_TRUTH = ("torch.", "triton.", "gems.", "functorch.")
# bitsandbytes would load native CUDA code if it saw a GPU, and has a CPU path. Users can name more of these.
_LIBRARIES = ("bitsandbytes", *os.environ.get("GEMS_HIDE_CUDA_FROM", "").replace(",", " ").split())
# These parts of torch only pass a user's device on, and must agree with the user about it.
_EXCEPT = (
    "torch.amp.",
    "torch.cuda.amp.",
    "torch.nn.modules.",
    "torch.utils.checkpoint.",
    "torch.utils.data.",
)
_FX_GRAPH = "<eval_with_key>"  # Its devices are those that torch saw when it traced.


@cache
def sees_cuda(module: str) -> bool:
    if any(f"{module}.".startswith(f"{library}.") for library in _LIBRARIES):
        return False
    return not f"{module}.".startswith(_TOLD_THE_TRUTH) or f"{module}.".startswith(_EXCEPT)


def calling_module() -> str:
    """The module two frames up: that of the code which called the stand-in."""
    caller = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    return _module_of(caller)


def caller_sees_cuda() -> bool:
    """`sees_cuda` of the module two frames up. Dynamo has no frames, and what it traces is users' code."""
    if torch.compiler.is_dynamo_compiling():
        return True
    caller = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    return sees_cuda(_module_of(caller))


def _module_of(frame: FrameType | None) -> str:
    if frame is None:
        return ""
    return (
        "torch.fx" if frame.f_code.co_filename.startswith(_FX_GRAPH) else str(frame.f_globals.get("__name__"))
    )
