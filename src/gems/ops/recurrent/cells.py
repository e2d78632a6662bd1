"""What `LSTMCell` and `GRUCell` do after their two products. torch has these overloads only for GPUs.

A row of gates holds one block of `hidden_size` columns for each gate. The workspaces are laid out as
torch's are, so either pass may be torch's own.
"""

import triton

from ...dispatch.registry import call, op
from ...language import libdevice
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS
from ...plan.builder import empty
from ...templates.elementwise import elementwise
from ..pointwise.formulas import logistic

_LSTM_GATES = 4  # Input, forget, candidate, output. Its workspace has their activations.
_GRU_GATES = 3  # Reset, update, candidate.
_GRU_SAVED = 5  # Their activations, the old state, and the old state's term in the candidate.


def _require_states(state: Array, *others: Array | None) -> None:
    require(state.ndim == 2)
    require(all(each.shape == state.shape and each.dtype == state.dtype for each in others if each))


def _empty_blocks(state: Array, count: int) -> Array:
    return empty([state.shape[0], count * state.shape[1]], state.dtype)


def _blocks(array: Array, state: Array, count: int, leading: int = 1) -> list[Array]:
    """Views that broadcast to the state's shape. A bias has no `leading` dimension."""
    size = state.shape[1]
    require(array.shape == (*state.shape[:leading], count * size) and array.dtype == state.dtype)
    return [array.narrow(-1, k * size, size) for k in range(count)]


def _terms_by_gate(
    state: Array, count: int, products: tuple[Array, Array], biases: tuple[Array | None, Array | None]
) -> list[Array | None]:
    """For each gate in turn: the input's product, the state's product, and their biases."""
    _require_states(state)
    require(all(biases) or not any(biases))
    terms = [
        *(_blocks(each, state, count) for each in products),
        *(_blocks(each, state, count, leading=0) if each else [None] * count for each in biases),
    ]
    return [term[gate] for gate in range(count) for term in terms]


def _bias_gradient(grad_gates: Array, has_bias: bool) -> Array | None:
    return call("sum.dim_IntList", grad_gates, [0]) if has_bias else None


@triton.jit
def _biased(x, bias):
    return x if bias is None else x + bias


@triton.jit
def _total(x, h, x_bias, h_bias):
    return _biased(_biased(x + h, x_bias), h_bias)


@triton.jit
def _lstm(c, xi, hi, bxi, bhi, xf, hf, bxf, bhf, xg, hg, bxg, bhg, xo, ho, bxo, bho):
    i = logistic(_total(xi, hi, bxi, bhi))
    f = logistic(_total(xf, hf, bxf, bhf))
    g = libdevice.tanh(_total(xg, hg, bxg, bhg))
    o = logistic(_total(xo, ho, bxo, bho))
    new_c = f * c + i * g
    return o * libdevice.tanh(new_c), new_c, i, f, g, o


@op("_thnn_fused_lstm_cell", dtypes=FLOATS)
def lstm_cell(
    input_gates: Array, hidden_gates: Array, c: Array, input_bias: Array | None, hidden_bias: Array | None
) -> tuple[Array, Array, Array]:
    terms = _terms_by_gate(c, _LSTM_GATES, (input_gates, hidden_gates), (input_bias, hidden_bias))
    new_h, new_c, workspace = empty(c.shape, c.dtype), empty(c.shape, c.dtype), _empty_blocks(c, _LSTM_GATES)
    elementwise(_lstm, [new_h, new_c, *_blocks(workspace, c, _LSTM_GATES)], c, *terms)
    return new_h, new_c, workspace


@triton.jit
def _lstm_gradients(grad_h, grad_c, c, new_c, i, f, g, o):
    squashed = libdevice.tanh(new_c)
    total = grad_h * o * (1 - squashed * squashed) + grad_c
    return (
        total * f,
        total * g * (1 - i) * i,
        total * c * (1 - f) * f,
        total * i * (1 - g * g),
        grad_h * squashed * (1 - o) * o,
    )


@op("_thnn_fused_lstm_cell_backward_impl", dtypes=FLOATS)
def lstm_cell_backward(
    grad_h: Array | None, grad_c: Array | None, c: Array, new_c: Array, workspace: Array, has_bias: bool
) -> tuple[Array, Array, Array | None]:
    require(grad_h or grad_c)
    _require_states(c, new_c, grad_h, grad_c)
    grad_gates, grad_old_c = _empty_blocks(c, _LSTM_GATES), empty(c.shape, c.dtype)
    elementwise(
        _lstm_gradients, [grad_old_c, *_blocks(grad_gates, c, _LSTM_GATES)],
        grad_h or 0.0, grad_c or 0.0, c, new_c, *_blocks(workspace, c, _LSTM_GATES),
    )  # fmt: skip
    return grad_gates, grad_old_c, _bias_gradient(grad_gates, has_bias)


@triton.jit
def _gru(h, xr, hr, bxr, bhr, xz, hz, bxz, bhz, xn, hn, bxn, bhn):
    r = logistic(_total(xr, hr, bxr, bhr))
    z = logistic(_total(xz, hz, bxz, bhz))
    from_state = _biased(hn, bhn)
    n = libdevice.tanh(_biased(xn, bxn) + r * from_state)
    return n + z * (h - n), r, z, n, h, from_state


@op("_thnn_fused_gru_cell", dtypes=FLOATS)
def gru_cell(
    input_gates: Array, hidden_gates: Array, h: Array, input_bias: Array | None, hidden_bias: Array | None
) -> tuple[Array, Array]:
    terms = _terms_by_gate(h, _GRU_GATES, (input_gates, hidden_gates), (input_bias, hidden_bias))
    new_h, workspace = empty(h.shape, h.dtype), _empty_blocks(h, _GRU_SAVED)
    elementwise(_gru, [new_h, *_blocks(workspace, h, _GRU_SAVED)], h, *terms)
    return new_h, workspace


@triton.jit
def _gru_gradients(grad, r, z, n, h, from_state):
    grad_n = grad * (1 - z) * (1 - n * n)
    grad_r = grad_n * from_state * (1 - r) * r
    grad_z = grad * (h - n) * (1 - z) * z
    return grad * z, grad_r, grad_z, grad_n, grad_r, grad_z, grad_n * r


@op("_thnn_fused_gru_cell_backward", dtypes=FLOATS)
def gru_cell_backward(grad: Array, workspace: Array, has_bias: bool) -> tuple[Array | None, ...]:
    _require_states(grad)
    grad_h, products = empty(grad.shape, grad.dtype), [_empty_blocks(grad, _GRU_GATES) for _ in range(2)]
    blocks = [block for each in products for block in _blocks(each, grad, _GRU_GATES)]
    elementwise(_gru_gradients, [grad_h, *blocks], grad, *_blocks(workspace, grad, _GRU_SAVED))
    return *products, grad_h, *(_bias_gradient(each, has_bias) for each in products)
