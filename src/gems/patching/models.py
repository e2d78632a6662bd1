"""Walks a model, tries each nominated module's recipe, and reports what came of it."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from torch import nn

from . import delta_net, experts, layers, linear, loss, mlp, norms, rotation
from .families import part_of
from .forwards import PatchedForward, Switch
from .proofs import Fusion, Unproven

_RECIPES: dict[str, Callable[..., Fusion]] = {
    "norms": norms.prove,
    "mlps": mlp.prove,
    "experts": experts.prove,
    "attentions": rotation.prove,
    "delta_nets": delta_net.prove,
    "layers": layers.prove,
    "outputs": norms.prove_output,
    "models": loss.prove,
}


class Patch(Mapping[str, str]):
    """Maps each changed module's name to the fused op that it now uses."""

    def __init__(self, forwards: dict[str, PatchedForward], skipped: dict[str, str]) -> None:
        self._forwards, self._skipped = forwards, skipped

    @property
    def skipped(self) -> dict[str, str]:
        """The modules that were tried and left alone, with the reasons."""
        return self._skipped

    def undo(self) -> None:
        """Gives the modules their own `forward` back. A later wrapper stays, and then calls that."""
        for forward in self._forwards.values():
            forward.switch.is_on = False
            forward.remove()
        self._forwards.clear()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()

    def __getitem__(self, name: str) -> str:
        return self._forwards[name].fusion.op

    def __iter__(self) -> Iterator[str]:
        return iter(self._forwards)

    def __len__(self) -> int:
        return len(self._forwards)

    def __repr__(self) -> str:
        return f"Patch({dict(self)}, skipped={self.skipped})"


def patch(model: nn.Module, *, keep_logits: bool = False) -> Patch:
    """Swaps fused ops into those modules of a transformers model that compute the same.

    In training mode, a call with `labels=` returns no logits, unless `keep_logits` is set.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"gems.patch takes a torch.nn.Module, not {type(model).__name__}")
    recipes = _RECIPES | {"models": partial(loss.prove, keep_logits=keep_logits)}
    forwards, skipped, switch = {}, {}, Switch()
    projections: set[nn.Module] = set()
    for name, module in model.named_modules():
        part = part_of(_class_of(module))
        is_projection = module in projections and type(module) is nn.Linear
        if not (recipe := linear.prove if is_projection else recipes.get(part or "")):
            continue
        try:
            _require_own_forward(module)
            forwards[name] = PatchedForward(module, recipe(module), switch)
        except Unproven as reason:
            skipped[name] = str(reason)
        else:
            projections.update(module.children() if part == "attentions" else ())
    for forward in forwards.values():
        forward.install()
    if not forwards:
        warnings.warn(f"gems.patch changed nothing in {type(model).__name__}: {_why(skipped)}", stacklevel=2)
    return Patch(forwards, skipped)


def _class_of(module: Any) -> type:
    """FSDP puts a class of its own in front. A user's subclass may do anything, so it does not count."""
    return next(each for each in type(module).__mro__ if not each.__module__.startswith("torch.distributed."))


def _require_own_forward(module: nn.Module) -> None:
    if isinstance(vars(module).get("forward"), PatchedForward):
        raise Unproven("it is patched already")
    if "forward" in vars(module):
        raise Unproven("its forward has been replaced, as by device_map or another library's patch")


def _why(skipped: dict[str, str]) -> str:
    if not skipped:
        return "no class in it belongs to a known family; see gems.register_family"
    ((reason, count),) = Counter(skipped.values()).most_common(1)
    return f"it skipped {len(skipped)} modules, {count} of them because {reason}"
