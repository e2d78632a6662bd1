"""Hands a call to the kernel that torch had before gems."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from ..interop import torch_internals
from .arguments import NUMBERS
from .registry import Operator

_SCALARS = NUMBERS | {complex}


def stock_fallback(operator: Operator, dispatch_key: str, stock: Any) -> Callable[..., Any]:
    """`stock` is the kernel that was in force before gems' own was registered; None if there was none."""
    if stock is None:
        return partial(_refuse, operator.name, dispatch_key)
    # No key lies below a device's. Having torch pass the set would add a tenth to the time of every call.
    keyset = torch_internals.key_set(dispatch_key)
    keywords, tensors = operator.keywords, operator.tensor_positions
    positional = len(operator.arguments) - len(keywords)

    def fall_back(reason: str, *values: Any) -> Any:
        named = dict(zip(keywords, values[positional:], strict=True)) if keywords else {}
        for position in tensors:
            if type(values[position]) in _SCALARS:
                return torch_internals.with_numbers_as_tensors(
                    partial(stock.call_boxed, keyset, *values[:positional], **named)
                )
        return stock.call_boxed(keyset, *values[:positional], **named)

    return fall_back


def _refuse(name: str, dispatch_key: str, reason: str, *values: Any) -> NoReturn:
    raise RuntimeError(
        f"gems cannot serve this call of {name} ({reason}), and torch has no {dispatch_key} kernel for it"
    )
