"""The gated delta rule, the linear attention of Qwen3-Next and Qwen3.5."""

from typing import Any

from torch import Tensor

from ..meta.array import Array
from ..meta.dtypes import opmath
from ..plan.builder import empty
from ..plan.launch import tiles
from .declare import custom_op, refuse_tangents, with_shortcut
from .delta_rule.backward import backward
from .delta_rule.forward import forward
from .delta_rule.problem import DeltaRule
from .delta_rule.recurrent import recur
from .derivatives import with_gradients, without_gradients

_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, Tensor? initial_state, float? scale, bool normalize"
)


def gated_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor | None = None, *,
    scale: float | None = None, output_final_state: bool = False, use_qk_l2norm_in_kernel: bool = False,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """For each token, `S *= exp(g); S += outer(k, beta * (v - k @ S)); out = scale * q @ S`.

    `q`, `k` and `v` are (batch, length, heads, head size), and `v` may have more heads. `g` and `beta` are
    (batch, length, v's heads), and the state S is (batch, v's heads, key size, value size). Returns `out`,
    and the last S or None. The keywords are named as in transformers.
    """
    out, final_state = _call(q, k, v, g, beta, initial_state, scale, use_qk_l2norm_in_kernel)
    return out, final_state if output_final_state else None


def _fake(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    state_shape = v.shape[0], v.shape[2], k.shape[3], v.shape[3]
    return v.new_empty(v.shape), v.new_empty(state_shape, dtype=opmath(v.dtype))


@custom_op(f"gated_delta_rule({_ARGUMENTS}) -> (Tensor, Tensor)", fake=_fake)
def _gated_delta_rule(*arguments: Any) -> tuple[Array, Array]:
    call = DeltaRule(*arguments)
    out, final_state = empty(call.v.shape, call.v.dtype), empty(call.state_shape, call.acc_dtype)
    is_short = call.length < tiles("delta_rule_form")["min_chunked_tokens"]
    (recur if is_short else forward)(call, out, final_state)
    return out, final_state


def _fake_backward(dout: Tensor, dfinal_state: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *inputs, initial_state = arguments[:6]
    state = dfinal_state if initial_state is None else initial_state
    return tuple(each.new_empty(each.shape) for each in (*inputs, state))


@custom_op(
    f"gated_delta_rule_backward(Tensor dout, Tensor dfinal_state, {_ARGUMENTS})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    fake=_fake_backward,
)
def _gated_delta_rule_backward(dout: Array, dfinal_state: Array, *arguments: Any) -> tuple[Array, ...]:
    return tuple(backward(DeltaRule(*arguments), dout, dfinal_state))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.options = inputs[6:]


def _gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    refuse_tangents(*grads)
    *gradients, of_state = _call_backward(*grads, *ctx.saved_tensors, *ctx.options)
    return *gradients, of_state if ctx.needs_input_grad[5] else None, None, None


with_gradients(_gated_delta_rule, _gradients, setup_context=_save)
without_gradients(_gated_delta_rule_backward)
_call, _call_backward = with_shortcut(_gated_delta_rule), with_shortcut(_gated_delta_rule_backward)
