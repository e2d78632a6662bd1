"""The `forward` that a patched module gets, and its way back to the class's own."""

import inspect
import weakref
from dataclasses import dataclass
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ..backends.selection import present_backends
from ..dispatch.arguments import PLAIN_TENSORS
from ..interop.torch_internals import REPLICATE, has_hooks, is_transforming_values
from .proofs import Fusion, all_hold

# Modules convert float64 in ways of their own.
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


@dataclass
class Switch:
    """Shared by the forwards of one patch. It reaches those that another library has wrapped since."""

    is_on: bool = True


class PatchedForward:
    """Refers to its module weakly, or the two would form a cycle, and `del model` would free no weights."""

    def __init__(self, module: nn.Module, fusion: Fusion, switch: Switch) -> None:
        self.module, self.fusion, self.switch = weakref.ref(module), fusion, switch

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        if module is None:
            raise ReferenceError("a patched forward does not keep its module alive; keep the module too")
        if self.switch.is_on and all_hold(self.fusion.relies_on):
            return self.fusion.forward(module, *args, **kwargs)
        return stock(module, *args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        """`generate` and `Trainer` look at a model's."""
        module: Any = self.module()
        return inspect.signature(MethodType(type(module).forward, module))

    def __reduce__(self) -> tuple[Any, ...]:
        return PatchedForward, (self.module(), self.fusion, self.switch)

    def install(self) -> None:
        vars(self.module()).update({"forward": self, REPLICATE: _Replicate(self)})

    def remove(self) -> None:
        attributes = vars(module) if (module := self.module()) is not None else {}
        if attributes.get("forward") is self:
            del attributes["forward"]
        if getattr(attributes.get(REPLICATE), "forward", None) is self:
            del attributes[REPLICATE]


@dataclass
class _Replicate:
    """`nn.DataParallel` copies a module's attributes, and a replica must not call the original."""

    forward: PatchedForward

    def __call__(self) -> nn.Module:
        module = self.forward.module()
        replica = getattr(type(module), REPLICATE)(module)
        if vars(replica).get("forward") is self.forward:
            PatchedForward(replica, self.forward.fusion, self.forward.switch).install()
        return replica


def stock(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def fusion_of(module: nn.Module) -> Fusion | None:
    """What a call of the module would run, if that is a fusion and nothing else."""
    forward = vars(module).get("forward")
    if type(forward) is PatchedForward and forward.switch.is_on and not has_hooks(module):
        return forward.fusion if all_hold(forward.fusion.relies_on) else None
    return None


def is_untouched(module: nn.Module) -> bool:
    """Whether a call of it runs its class's `forward`, and nothing else."""
    return "forward" not in module.__dict__ and not has_hooks(module)


def can_fuse(*tensors: Any) -> bool:
    """False for subclasses such as DTensor, under `torch.func`, and while a model is traced for export."""
    if torch.compiler.is_compiling():
        if torch.compiler.is_exporting():
            return False
    elif is_transforming_values() or torch.jit.is_tracing():
        return False
    for each in tensors:
        if type(each) not in PLAIN_TENSORS or each.dtype not in _DTYPES or each.device != tensors[0].device:
            return False
        if each.is_nested or each.layout != torch.strided:
            return False
    return tensors[0].is_cpu or tensors[0].is_cuda or tensors[0].device.type in present_backends()


def is_decoding_on_cpu(x: Tensor) -> bool:
    """For a tensor that `can_fuse`."""
    return (
        not torch.is_grad_enabled()
        and x.is_cpu
        and x.ndim > 0
        and x.numel() == x.shape[-1]
        and not torch.is_autocast_enabled("cpu")
    )
