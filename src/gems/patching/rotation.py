"""The rotary embedding inside an attention module. Families give one name to several rotations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..fused import rotary_embedding
from .forwards import can_fuse, stock
from .proofs import Fusion, Unproven, module_of, names_in, original, probing, read, the_one_that_agrees
from .substitution import Substitutes, with_substitutes

NAME = "apply_rotary_pos_emb"
_WORDS = "cat chunk dtype flatten float shape stack to torch unsqueeze"


def prove(module: nn.Module) -> Fusion:
    binding, forward = original(type(module), "forward")
    if NAME not in names_in(forward.__code__):
        raise Unproven(f"it does not call {NAME}")
    bindings = read(module_of(forward), NAME, _WORDS)
    substitutes = ((NAME, _probe(original(module_of(forward), NAME)[1])),)
    with_substitutes(binding.function, substitutes)
    return Fusion("rotary_embedding", partial(_attention, substitutes), (binding, *bindings))


def _probe(rotate: Callable[..., Any]) -> Callable[..., Any]:
    with probing() as make:
        q, k, cos, sin = make(2, 4, 3, 8), make(2, 2, 3, 8), make(2, 3, 8), make(2, 3, 8)
        try:
            found, by_halves_form = rotate(q, k, cos, sin), by_halves
        except RuntimeError:  # Its tables may have one entry for each pair of features.
            found, by_halves_form = rotate(q, k, cos[..., :4], sin[..., :4]), _by_halves_of_short_tables
            cos, sin = cos[..., :4].repeat(1, 1, 2), sin[..., :4].repeat(1, 1, 2)
        forms = {
            by_halves_form: [x * cos[:, None] + turned_halves(x) * sin[:, None] for x in (q, k)],
            _by_neighbours: [x * cos[:, None] + _turned_neighbours(x) * sin[:, None] for x in (q, k)],
        }
        return the_one_that_agrees(found, forms, "a rotation that gems knows")


def turned_halves(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def _turned_neighbours(x: Tensor) -> Tensor:
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def _attention(substitutes: Substitutes, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():  # The compiler fuses the rotation by itself.
        return stock(self, *args, **kwargs)
    return with_substitutes(type(self).forward, substitutes)(self, *args, **kwargs)


def _is_as_probed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Tensors of (batch, heads, length, features), and tables of (batch or 1, length, features)."""
    if len(args) != 4 or kwargs or not can_fuse(*args):
        return False
    q, k, cos, sin = (each.shape for each in args)
    if not (len(q) == len(k) == 4 and len(cos) == 3 and cos == sin and q[0] == k[0]):
        return False
    return cos[0] in (1, q[0]) and cos[1] == q[2] == k[2] and 1 < cos[2] <= min(q[3], k[3])


def by_halves(rotate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return (
        rotary_embedding(*args, unsqueeze_dim=1) if _is_as_probed(args, kwargs) else rotate(*args, **kwargs)
    )


def _by_neighbours(rotate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_as_probed(args, kwargs):
        return rotate(*args, **kwargs)
    return rotary_embedding(*args, unsqueeze_dim=1, interleaved=True)


def _by_halves_of_short_tables(rotate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_as_probed(args, kwargs):
        return rotate(*args, **kwargs)
    q, k, cos, sin = args
    return rotary_embedding(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2), 1)
