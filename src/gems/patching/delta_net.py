"""The gated delta rule inside a linear attention module, as in Qwen3-Next and Qwen3.5."""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..fused import gated_delta_rule
from .forwards import can_fuse
from .proofs import Fusion, module_of, original, probing, read, the_one_that_agrees
from .substitution import fusion_by_substitution, require_call

_NAMES = ("torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule")
_WORDS = """F bool clone contiguous contiguous_format cumsum device dtype exp eye float float32 linalg
masked_fill ones pad range repeat_interleave reshape rsqrt shape solve_triangular sum to torch transpose tril
triu unsqueeze zeros zeros_like"""
_OPTIONS = ("g", "beta", "initial_state", "output_final_state", "use_qk_l2norm_in_kernel")


def prove(module: nn.Module) -> Fusion:
    binding, forward = original(type(module), "forward")
    home, bindings = module_of(forward), [binding]
    for name in _NAMES:
        require_call(forward, name)
        bindings += read(home, name, _WORDS, unread=["is_torchdynamo_exporting"])
        _probe(original(home, name)[1])
    return fusion_by_substitution("gated_delta_rule", tuple((name, _rule) for name in _NAMES), bindings)


def _probe(rule: Callable[..., Any]) -> None:
    with probing() as make:
        q, k, v, g, beta = *make(3, 1, 3, 2, 4), -make(1, 3, 2).abs(), make(1, 3, 2).sigmoid()
        state, rows = make(1, 2, 4, 4), []
        found = rule(
            q, k, v, g=g, beta=beta, initial_state=state, output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )  # fmt: skip
        q, k = F.normalize(q, dim=-1)[..., None] / 2, F.normalize(k, dim=-1)[..., None]
        for t in range(3):
            state = state * g[:, t, :, None, None].exp()
            error = v[:, t, :, None] - k[:, t].mT @ state
            state = state + k[:, t] * beta[:, t, :, None, None] * error
            rows.append((q[:, t] * state).sum(-2))
        the_one_that_agrees(found, {None: (torch.stack(rows, 1), state)}, "the gated delta rule")


def _rule(stock_rule: Callable[..., Any], /, *args: Tensor, **kwargs: Any) -> Any:
    """Packed sequences stay with transformers. So does a GPU on which it has flash-linear-attention."""
    options = {name: kwargs[name] for name in _OPTIONS if name in kwargs}
    tensors = [*args, *(each for each in options.values() if isinstance(each, Tensor))]
    is_plain = len(args) == 3 and kwargs.get("cu_seqlens") is None and kwargs.get("seq_idx") is None
    is_alike = is_plain and can_fuse(*tensors) and len({each.dtype for each in args}) == 1
    if is_alike and (args[0].is_cpu or "fla" not in sys.modules):
        return gated_delta_rule(*args, **options)
    return stock_rule(*args, **kwargs)
