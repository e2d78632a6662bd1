"""`gems.patch`: puts fused ops into one instance of a transformers model.

A known module gets a `forward` of its own, as an attribute. Classes, parameters and names stay as they are.
This package may import `quant` and those below it.
"""

import inspect
from collections.abc import Iterator, Mapping
from functools import partial

from torch import nn

from .recipes import recipes_for


class Patch(Mapping[str, str]):
    """Maps each changed module's name to the fused op that it now uses."""

    def __init__(self, changes: dict[str, tuple[nn.Module, str]]) -> None:
        self._changes = {name: (module, op, module.forward) for name, (module, op) in changes.items()}

    def undo(self) -> None:
        """Gives the modules their own `forward` back, or none of them if one has been wrapped since."""
        for name, (module, _, forward) in self._changes.items():
            if vars(module).get("forward", forward) is not forward:
                raise RuntimeError(
                    f"the forward of {name or 'the model'} was replaced after gems.patch; undo that first"
                )
        for module, _, _ in self._changes.values():
            vars(module).pop("forward", None)
        self._changes.clear()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()

    def __getitem__(self, name: str) -> str:
        return self._changes[name][1]

    def __iter__(self) -> Iterator[str]:
        return iter(self._changes)

    def __len__(self) -> int:
        return len(self._changes)

    def __repr__(self) -> str:
        return f"Patch({dict(self)})"


def patch(model: nn.Module, *, keep_logits: bool = False) -> Patch:
    """Swaps fused ops into the modules of Llama, Qwen2, Mistral and Gemma, and into GPT-2's loss.

    In training mode, a call with `labels=` returns no logits, unless `keep_logits` is set.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"gems.patch takes a torch.nn.Module, not {type(model).__name__}")
    changes = {}
    for name, module, recipe in list(recipes_for(model, keep_logits)):
        forward = partial(recipe.forward, module)  # Unlike a closure, it follows a copy of the model.
        if recipe.shows_signature:
            vars(forward)["__signature__"] = inspect.signature(module.forward)
        module.forward = forward
        changes[name] = module, recipe.op
    return Patch(changes)
