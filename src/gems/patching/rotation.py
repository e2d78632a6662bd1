"""The rotary embedding inside an attention module. Families give one name to several rotations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..fused import rotary_embedding
from .forwards import can_fuse
from .proofs import Fusion, module_of, original, probing, read, the_one_that_agrees
from .substitution import fusion_by_substitution, require_call

NAME = "apply_rotary_pos_emb"
_WORDS = "cat chunk dtype flatten float shape stack to torch unsqueeze"


def prove(module: nn.Module) -> Fusion:
    binding, forward = original(type(module), "forward")
    require_call(forward, NAME)
    bindings = read(module_of(forward), NAME, _WORDS)
    substitutes = ((NAME, _probe(original(module_of(forward), NAME)[1])),)
    return fusion_by_substitution("rotary_embedding", substitutes, [binding, *bindings])


def _probe(rotate: Callable[..., Any]) -> Callable[..., Any]:
    with probing() as make:
        q, k, cos, sin = make(2, 4, 3, 8), make(2, 2, 3, 8), make(2, 3, 8), make(2, 3, 8)
        try:
            found, of_halves = rotate(q, k, cos, sin), _by_halves
        except RuntimeError:  # Its tables may have one entry for each pair of features.
            found, of_halves = rotate(q, k, cos[..., :4], sin[..., :4]), _by_halves_of_short_tables
            cos, sin = cos[..., :4].repeat(1, 1, 2), sin[..., :4].repeat(1, 1, 2)
        forms = {
            of_halves: [x * cos[:, None] + turned_halves(x) * sin[:, None] for x in (q, k)],
            _by_neighbours: [x * cos[:, None] + _turned_neighbours(x) * sin[:, None] for x in (q, k)],
        }
        return the_one_that_agrees(found, forms, "a rotation that gems knows")


def turned_halves(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def _turned_neighbours(x: Tensor) -> Tensor:
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def _is_as_probed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Tensors of (batch, heads, length, features), and tables of (batch or 1, length, features)."""
    if len(args) != 4 or kwargs or not can_fuse(*args):
        return False
    q, k, cos, sin = (each.shape for each in args)
    if not (len(q) == len(k) == 4 and len(cos) == 3 and cos == sin and q[0] == k[0]):
        return False
    return cos[0] in (1, q[0]) and cos[1] == q[2] == k[2] and 1 < cos[2] <= min(q[3], k[3])


def _by_halves(rotate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_as_probed(args, kwargs):
        return rotate(*args, **kwargs)
    q, k, cos, sin = args
    return rotary_embedding(q, k, cos, sin, unsqueeze_dim=1)


def _by_neighbours(rotate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_as_probed(args, kwargs):
        return rotate(*args, **kwargs)
    q, k, cos, sin = args
    return rotary_embedding(q, k, cos, sin, unsqueeze_dim=1, interleaved=True)


def _by_halves_of_short_tables(rotate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_as_probed(args, kwargs):
        return rotate(*args, **kwargs)
    q, k, cos, sin = args
    return rotary_embedding(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2), 1)
