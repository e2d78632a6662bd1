"""The experts of a mixture as one op: each token passes through the gated MLPs that were chosen for it.

A pair is a token and one of its experts. Pairs are sorted by expert, so that an expert's weights are read
once. When there are too few to share an expert, as in decoding, each pair streams its expert's weights.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..language.blocks import store, unravel, widen
from ..language.combiners import plus
from ..meta.array import Array, Strides, iota
from ..meta.declining import require
from ..meta.dtypes import opmath
from ..meta.shapes import cdiv
from ..ops.blas.kernels import row_product
from ..ops.sorting.ordering import sort
from ..ops.sorting.searching import searchsorted
from ..plan.builder import empty
from ..plan.launch import launch, tiles
from ..templates.copying import contiguous, copy, fill, reshape
from ..templates.elementwise import elementwise, for_each
from ..templates.gathering import gather
from ..templates.indexed_view import slices_along
from ..templates.operands import As, Pointer
from ..templates.reduction import Reduction, reduce
from .declare import autocast, custom_op, require_floats, require_indices, require_shape, with_shortcut
from .derivatives import with_gradients, without_gradients
from .gating import FORMULAS, gated, halves
from .grouped_matmul import by_depth, by_rows

ACTIVATIONS = {"silu": "silu_and_mul", "gelu": "gelu_and_mul", "gelu_tanh": "gelu_tanh_and_mul"}
_UNKNOWN = "an expert's number is negative or too large"


def mixture_of_experts(
    x: Tensor, experts: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, *, activation: str = "silu"
) -> Tensor:
    """For each token, the sum over its `experts` e of `weight * down[e] @ (activation(gate) * up)`.

    `x` is (tokens, features), and `experts` and `weights` are (tokens, k), as `topk_softmax` returns them.
    `gate` and `up` are the halves of `gate_up[e] @ x`. The expert `len(down)` stands for none.
    """
    x, gate_up, down = autocast(x, gate_up, down)
    return _call(x, experts, weights, gate_up, down, activation)[0]


@triton.jit
def _checked(expert, count):
    tl.device_assert((expert >= 0) & (expert <= count), "no such expert")
    return expert


@triton.jit
def _place_pair(pair, place, places_ptr, tokens_ptr, choices, active):
    tl.store(places_ptr + pair, place, active)
    tl.store(tokens_ptr + place, pair // choices, active)


class _Sorting(NamedTuple):
    pairs: Array  # In the order of their experts.
    tokens: Array  # Of those pairs.
    places: Array  # Where each pair stands in that order.
    ends: Array  # Of each expert's pairs.


def _sort_by_expert(experts: Array, count: int) -> _Sorting:
    numbers = empty([experts.numel], torch.int32)
    elementwise(_checked, numbers, As(reshape(experts, experts.numel), torch.int64), count)
    ordered, pairs = sort(numbers, stable=True)
    each_expert = copy(empty([count], torch.int32), iota([count]))
    ends = searchsorted(ordered, each_expert, out_int32=True, right=True, side=None, sorter=None)
    tokens, places = (empty(pairs.shape, torch.int64) for _ in range(2))
    for_each(
        _place_pair, pairs.shape, pairs, iota(pairs.shape), Pointer(places), Pointer(tokens), experts.shape[1]
    )
    return _Sorting(pairs, tokens, places, ends)


def _picked(x: Array, index: Array) -> Array:
    return gather(empty([*index.shape, *x.shape[1:]], x.dtype), slices_along(x, 0, index))


@triton.jit
def _pair_product(
    out_ptr, out_strides, x_ptr, x_strides, row_stride, pairs_per_row, matrices_ptr, matrix_strides,
    expert_stride, experts_ptr, count, n, k,
    TOTAL: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, BANDS: tl.constexpr,
    DEFERRED: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """A batched `row_product`, whose batch is the pairs. For no expert, the depth is 0."""
    pair = tl.program_id(0).to(INDEX) // tl.cdiv(tl.cdiv(n, BANDS), BLOCK_N)
    expert = _checked(tl.load(experts_ptr + pair), count)
    is_real = ((expert >= 0) & (expert < count)).to(INDEX)
    row_product(
        out_ptr, out_strides, x_ptr + pair // pairs_per_row * row_stride, x_strides,
        matrices_ptr + expert.to(INDEX) * is_real * expert_stride, matrix_strides, None, None, None, None,
        (), 1, n, k * is_real, k, 1, TOTAL, 1, BLOCK_N, BLOCK_K, BANDS, INDEX, DEFERRED,
    )  # fmt: skip


def _pair_by_pair(x: Array, matrices: Array, experts: Array) -> Array:
    """`matrices[e] @ row` for each pair. `x` has a row for each token, or for each pair."""
    (count, n, k), pairs = matrices.shape, experts.numel
    out, config = empty([pairs, n], x.dtype), tiles("pair_product", k=k)
    launch(
        _pair_product, pairs * cdiv(cdiv(n, config["BANDS"]), config["BLOCK_N"]), out, Strides((n, 0, 1)), x,
        Strides((0, 0, x.strides[1])), x.strides[0], pairs // x.shape[0], matrices,
        Strides((0, matrices.strides[2], matrices.strides[1])), matrices.strides[0], contiguous(experts),
        count, n, k, opmath(x.dtype), **config,
    )  # fmt: skip
    return out


@triton.jit
def _sum_of_pairs(
    out_ptr, rows_ptr, places_ptr, weights_ptr, choices, width,
    TOTAL: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    token, block = unravel(tl.program_id(0).to(INDEX), (1, tl.cdiv(width, BLOCK)))
    columns = block * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), TOTAL)
    for pair in range(token * choices, (token + 1) * choices):
        place = pair if places_ptr is None else tl.load(places_ptr + pair).to(INDEX)
        row = widen(tl.load(rows_ptr + place * width + columns, columns < width, 0))
        if weights_ptr is not None:
            row *= tl.load(weights_ptr + pair).to(TOTAL)
        total += row
    store(out_ptr + token * width + columns, total, columns < width)


def _by_token(rows: Array, places: Array | None, weights: Array | None, tokens: int) -> Array:
    """Sums the rows of each token's pairs. Unlike atomic adds, it gives the same bits in every run."""
    (pairs, width), config = rows.shape, tiles("sum_of_pairs")
    out = empty([tokens, width], rows.dtype)
    launch(
        _sum_of_pairs, tokens * cdiv(width, config["BLOCK"]), out, rows, places,
        weights and contiguous(weights), pairs // tokens, width, opmath(rows.dtype), **config,
    )  # fmt: skip
    return out


def _check(x: Array, experts: Array, weights: Array, gate_up: Array, down: Array, activation: str) -> None:
    require(activation in ACTIVATIONS, f"activation must be {' or '.join(ACTIVATIONS)}, not {activation!r}")
    require_floats(x=x, weights=weights)
    require_indices(experts=experts)
    require(x.ndim == experts.ndim == 2, "x must be (tokens, features), and experts (tokens, k)")
    require(down.ndim == 3 and down.numel, "down must be (experts, features, inner features)")
    count, features, inner = down.shape
    require_shape((experts.shape[0], features), x=x)
    require_shape(experts.shape, weights=weights)
    require_shape((count, 2 * inner, features), gate_up=gate_up)
    require(x.dtype == gate_up.dtype == down.dtype, "x, gate_up and down must have one dtype")


def _streams(pairs: int, count: int) -> bool:
    return pairs <= count * tiles("streamed_experts")["pairs_per_expert"]


def _fake(x: Tensor, experts: Tensor, weights: Tensor, gate_up: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty((experts.numel(), gate_up.shape[1]))


_TENSORS = "Tensor x, Tensor experts, Tensor weights, Tensor gate_up, Tensor down"


@custom_op(
    f"mixture_of_experts({_TENSORS}, str activation) -> (Tensor, Tensor)", fake=_fake, invalid=_UNKNOWN
)
def _mixture(
    x: Array, experts: Array, weights: Array, gate_up: Array, down: Array, activation: str
) -> tuple[Array, Array]:
    """The result, and each pair's gate and up, which is all that the backward pass needs kept."""
    _check(x, experts, weights, gate_up, down, activation)
    if not experts.numel:
        return fill(empty(x.shape, x.dtype), 0), empty([0, gate_up.shape[1]], x.dtype)
    if _streams(experts.numel, down.shape[0]):
        places, inner = None, _pair_by_pair(x, gate_up, experts)
        rows = _pair_by_pair(gated(ACTIVATIONS[activation], inner, None), down, experts)
    else:
        _, tokens, places, ends = _sort_by_expert(experts, down.shape[0])
        inner = by_rows(_picked(x, tokens), gate_up.transpose(), ends)
        rows = by_rows(gated(ACTIVATIONS[activation], inner, None), down.transpose(), ends)
    return _by_token(rows, places, weights, x.shape[0]), inner


@triton.jit
def _weight_term(grad, gate, up, ACTIVATION: tl.constexpr):
    return grad * ACTIVATION(gate) * up


@triton.jit
def _through_the_gate(grad, gate, up, weight, ACTIVATION: tl.constexpr, GRADIENT: tl.constexpr):
    """The gradients of gate and up, and the weighted input of `down`."""
    activated = ACTIVATION(gate)
    return GRADIENT(grad * weight * up, gate), grad * weight * activated, weight * activated * up


def _fake_backward(grad: Tensor, inner: Tensor, x: Tensor, experts: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    weights, gate_up, down, _, of_experts = rest
    of_matrices = (each.new_empty(each.shape if of_experts else 0) for each in (gate_up, down))
    return x.new_empty(x.shape), weights.new_empty(weights.shape), *of_matrices


@custom_op(
    f"mixture_of_experts_backward(Tensor grad, Tensor inner, {_TENSORS}, str activation, bool of_experts)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    fake=_fake_backward,
    invalid=_UNKNOWN,
)
def _backward(
    grad: Array, inner: Array, x: Array, experts: Array, weights: Array, gate_up: Array, down: Array,
    activation: str, of_experts: bool,
) -> tuple[Array, ...]:  # fmt: skip
    """A pair's weight is applied before `down`, not after it, so the experts' results are not needed."""
    if not experts.numel:
        shapes = x.shape, weights.shape, *(each.shape if of_experts else [0] for each in (gate_up, down))
        pairs = zip(shapes, (x, weights, gate_up, down), strict=True)
        return tuple(fill(empty(shape, model.dtype), 0) for shape, model in pairs)
    order, formulas = _sort_by_expert(experts, down.shape[0]), FORMULAS[ACTIVATIONS[activation]]
    if _streams(experts.numel, down.shape[0]):
        inner = _picked(inner, order.pairs)
    grad_rows, own_weights = (
        _picked(grad, order.tokens),
        _picked(reshape(weights, experts.numel), order.pairs),
    )
    unweighted, gate_and_up = by_rows(grad_rows, down, order.ends), halves(inner, None)

    grad_weights = empty([experts.numel], weights.dtype)
    terms = Reduction(plus, [0], [opmath(x.dtype)], _weight_term)
    reduce(terms, grad_weights, [unweighted, *gate_and_up, formulas[0]], [1])
    grad_inner, weighted = empty(inner.shape, x.dtype), empty(unweighted.shape, x.dtype)
    elementwise(
        _through_the_gate, [*halves(grad_inner, None), weighted], unweighted, *gate_and_up,
        As(own_weights.unsqueeze(-1), opmath(x.dtype)), *formulas,
    )  # fmt: skip
    grad_down = by_depth(grad_rows, weighted, order.ends) if of_experts else empty([0], x.dtype)
    grad_gate_up = (
        by_depth(grad_inner, _picked(x, order.tokens), order.ends) if of_experts else empty([0], x.dtype)
    )
    grad_x = _by_token(by_rows(grad_inner, gate_up, order.ends), order.places, None, x.shape[0])
    return grad_x, _picked(grad_weights, order.places.view(*weights.shape)), grad_gate_up, grad_down


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:5])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.activation = inputs[5]


def _gradients(ctx: Any, grad: Tensor | None, unused: Any) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 6
    of_experts = any(ctx.needs_input_grad[3:5])
    of_x, of_weights, *of_matrices = _call_backward(grad, *ctx.saved_tensors, ctx.activation, of_experts)
    return of_x, None, of_weights, *(of_matrices if of_experts else (None, None)), None


with_gradients(_mixture, _gradients, setup_context=_save)
without_gradients(_backward)
_call, _call_backward = with_shortcut(_mixture), with_shortcut(_backward)
