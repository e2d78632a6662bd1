"""Gives the custom ops their backward passes, for autograd and for `torch.func`."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..interop import torch_internals
from ..interop.torch_internals import Overload

# `torch.func` cannot use what `register_autograd` makes, so each op has an `autograd.Function` as well.
_functions: dict[Overload, Any] = {}


def with_gradients(
    overload: Overload, backward: Callable[..., Any], *, setup_context: Callable[..., None] | None = None
) -> None:
    """The arguments are those of `torch.library.register_autograd`."""
    torch.library.register_autograd(overload, backward, setup_context=setup_context)
    methods: dict[str, Any] = {
        "forward": lambda *arguments: overload(*arguments),
        "setup_context": setup_context or (lambda ctx, inputs, output: None),
        "backward": backward,
        "vmap": lambda info, dims, *arguments: _sample_by_sample(overload, info.batch_size, dims, arguments),
    }
    namespace = {name: staticmethod(method) for name, method in methods.items()}
    _functions[overload] = type(overload.__name__, (torch.autograd.Function,), namespace)


def without_gradients(overload: Overload) -> None:
    """Torch would only warn, and take the op's derivative for zero."""

    def refuse(ctx: Any, *grads: Any) -> NoReturn:
        raise NotImplementedError(f"{overload.name()} cannot be differentiated")

    with_gradients(overload, refuse)


def call_under_transforms(overload: Overload, *arguments: Any) -> Any:
    """Calls the op in a way that `torch.func.grad` and `vmap` can follow, if one of them is at work."""
    is_transformed = not torch.compiler.is_compiling() and torch_internals.is_under_functorch()
    if is_transformed and overload in _functions:
        return _functions[overload].apply(*arguments)
    return overload(*arguments)


def _sample_by_sample(
    overload: Overload, count: int, dims: tuple[Any, ...], arguments: tuple[Any, ...]
) -> tuple[Any, int]:
    """Any argument may be batched, weights too, and a loss is one number for each sample."""

    def of_sample(number: int) -> Any:
        pairs = zip(arguments, dims, strict=True)
        sample = [each.select(dim, number) if isinstance(dim, int) else each for each, dim in pairs]
        return call_under_transforms(overload, *sample)

    results = [of_sample(number) for number in range(count)]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(map(torch.stack, zip(*results, strict=True))), 0
