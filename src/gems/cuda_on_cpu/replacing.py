"""Puts the imitation's functions in the place of torch's."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn

from ..interop import torch_internals


def replace(owner: Any, name: str, stand_in: Any) -> None:
    """Also in the submodule that defines it. A name that this version of torch lacks is not added.

    Dynamo tells functions apart by identity, so no function may stand in for two.
    """
    if not hasattr(owner, name):
        return
    original = getattr(owner, name)
    home = sys.modules.get(getattr(original, "__module__", ""))
    for each in (owner, home):
        if getattr(each, name, None) is original:
            setattr(each, name, stand_in)
    if isinstance(stand_in, FunctionType):
        functools.update_wrapper(stand_in, original)
        stand_in.__qualname__ = name  # pickle and FX find a function by its module and name.
        torch_internals.hide_from_dynamo(stand_in.__code__)


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{what} needs a real GPU: gems' --cuda-on-cpu does not imitate it")

    return refuse
