"""Fuses the rotary embedding inside an attention module.

Its `forward` changes with each version of transformers, and calls the global `apply_rotary_pos_emb`.
Assigning to that would change every model. So the same code is run, with a copy of its globals.
"""

from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor

from ..fused import rotary_embedding

_NAME = "apply_rotary_pos_emb"


def attention(self: Any, *args: Any, **kwargs: Any) -> Any:
    forward = type(self).forward
    if not torch.compiler.is_compiling():  # The compiler fuses the rotation by itself.
        forward = with_fused_rotation(forward) or forward
    return forward(self, *args, **kwargs)


@cache
def with_fused_rotation(function: Any) -> Callable[..., Any] | None:
    """A copy of `function`, and of the decorators round it. None if it does not rotate in the known way."""
    if not isinstance(function, FunctionType):
        return None
    names, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        fused = with_fused_rotation(inner)
        if not (fused and cells and any(cell.cell_contents is inner for cell in cells)):
            return None
        cells = tuple(CellType(fused) if cell.cell_contents is inner else cell for cell in cells)
    elif _NAME in function.__code__.co_names:
        names = names | {_NAME: _rotate}
    else:
        return None
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> tuple[Tensor, Tensor]:
    return rotary_embedding(q, k, cos, sin, unsqueeze_dim)
