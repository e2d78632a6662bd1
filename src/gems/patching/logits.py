"""Logits that are never computed, and a model's output without them."""

import inspect
import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_ADVICE = "a patched model computes no logits for its loss in training; pass keep_logits=True to gems.patch"
# These modules read every field of an output, to copy or move it. They get no warning about the logits.
_WALKERS = ("copy", "dataclasses", "torch", "transformers.utils")


class DeferredLogits:
    """Stands for `inner * head(hidden)`, or with a soft cap for `softcap * tanh(inner * head(hidden))`.

    It follows a model's scaling and soft cap. Anything else makes it a tensor after all.
    """

    def __init__(self, hidden: Tensor, head: nn.Linear, inner: float = 1.0, softcap: float | None = None):
        self.hidden, self.head, self._inner, self.softcap = hidden, head, inner, softcap

    @property
    def scale(self) -> float:
        return self._inner if self.softcap is None else self._inner * self.softcap

    def computed(self) -> Tensor:
        logits = self.head(self.hidden) * self._inner
        return logits if self.softcap is None else logits.tanh() * self.softcap

    def __mul__(self, factor: Any) -> Any:
        if not isinstance(factor, int | float) or factor <= 0:
            return self.computed() * factor
        if self.softcap is None:
            return DeferredLogits(self.hidden, self.head, self._inner * factor)
        return DeferredLogits(self.hidden, self.head, self._inner, self.softcap * factor)

    def __truediv__(self, divisor: Any) -> Any:
        return (
            self * (1 / divisor)
            if isinstance(divisor, int | float) and divisor
            else self.computed() / divisor
        )

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        (self,) = args  # The model's source shows no call but `torch.tanh(logits)`.
        if function is not torch.tanh or self.softcap is not None:
            return function(self.computed())
        return DeferredLogits(self.hidden, self.head, self._inner, softcap=1.0)


def without_logits(output: Any) -> Any:
    """A tuple or one of transformers' outputs, less the logits if they were deferred."""
    if isinstance(output, tuple):
        return tuple(each for each in output if not isinstance(each, DeferredLogits))
    if not isinstance(output.logits, DeferredLogits):
        return output
    base: Any = type(output)
    output = base(**{name: value for name, value in output.items() if name != "logits"})
    if not torch.compiler.is_compiling():
        output.__class__ = _advising(base)
    return output


def _is_read_by_walker() -> bool:
    reader: Any = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    return reader.f_code.co_name == "__repr__" or reader.f_globals.get("__name__", "").startswith(_WALKERS)


@cache
def _advising(base: Any) -> type:
    """`logits` is None, as programs may test, but whoever reads it is told why."""

    class Advising(base):
        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            return base(*args, **kwargs)  # A library that rebuilds an output may give it logits.

        def __reduce__(self) -> tuple[Any, ...]:
            return base(**self).__reduce__()

        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            if name == "logits" and value is None and not _is_read_by_walker():
                warnings.warn(f"logits is None: {_ADVICE}", stacklevel=2)
            return value

        def __getitem__(self, key: Any) -> Any:
            if key == "logits" and key not in self:
                raise KeyError(f"logits: {_ADVICE}")
            return super().__getitem__(key)

    Advising.__name__ = Advising.__qualname__ = base.__name__
    return Advising
