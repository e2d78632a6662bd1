"""Connectionist temporal classification (Graves et al., 2006), by the forward-backward algorithm.

A target of L labels has 2L + 1 states: its labels, and blanks between and around them. alpha[t, s] is the
probability of the paths that reach state s at time t, and beta[t, s] that of the paths from there to the end.
Both are kept as logarithms, and both include the emission at t.

The overloads that take the lengths as tensors only read them, and call these.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from ...dispatch.registry import call, op
from ...language import libdevice
from ...language.combiners import plus
from ...meta.array import Array, iota
from ...meta.declining import require
from ...meta.dtypes import WIDE_FLOATS
from ...plan.builder import empty
from ...plan.launch import launch, tiles
from ...plan.tables import table
from ...templates.copying import contiguous, full
from ...templates.determinism import decline_if_deterministic_on_gpu
from ...templates.elementwise import elementwise
from ...templates.indexed_view import elements_along
from ...templates.operands import Pointer
from ...templates.scattering import scatter
from ..indexing.updates import INDICES
from ..pointwise.formulas import INF, NAN


class _Lattice(NamedTuple):
    """Each has a row for each sequence."""

    labels: Array  # Of its states, padded with blanks.
    steps: Array
    states: Array


@triton.jit
def _label_of_state(state, states, first_target, targets_ptr, blank, classes, active):
    is_label = active & (state % 2 == 1) & (state < states)
    label = tl.load(targets_ptr + (first_target + state // 2), is_label, blank)
    is_valid = (label >= 0) & (label < classes)
    tl.device_assert(is_valid, "target out of range")
    return tl.where(is_valid, label, blank)


def _lattice(
    log_probs: Array, targets: Array, input_lengths: list[int], target_lengths: list[int], blank: int
) -> _Lattice:
    require(log_probs.ndim == 3 and targets.dtype in INDICES)
    require(log_probs.numel, "empty tensor")
    time, batch, classes = log_probs.shape
    require(0 <= blank < classes and len(input_lengths) == len(target_lengths) == batch)
    steps, lengths = (np.array(list(map(int, each)), np.int64) for each in (input_lengths, target_lengths))
    longest = int(lengths.max())
    require(steps.min() >= 0 and int(steps.max()) <= time and lengths.min() >= 0)
    if targets.ndim == 1:
        require(targets.numel == int(lengths.sum()))
        starts = lengths.cumsum() - lengths
    else:
        require(targets.ndim == 2 and targets.shape[0] == batch and targets.shape[1] >= longest)
        starts = np.arange(batch) * int(targets.shape[1])

    rows = table(np.stack([steps, 2 * lengths + 1, starts]))
    step_counts, state_counts, first_targets = (rows.select(0, k) for k in range(3))
    labels = empty([batch, 2 * longest + 1], torch.int32)
    elementwise(
        _label_of_state, labels, iota(labels.shape[1:]), state_counts.unsqueeze(1),
        first_targets.unsqueeze(1), Pointer(contiguous(targets)), blank, classes,
    )  # fmt: skip
    return _Lattice(labels, step_counts, state_counts)


@triton.jit
def _log_sum_exp(a, b, c):
    top = tl.maximum(tl.maximum(a, b), c)
    top = tl.where(top == -INF, 0, top)
    return libdevice.log(libdevice.exp(a - top) + libdevice.exp(b - top) + libdevice.exp(c - top)) + top


@triton.jit
def _sum_paths(
    out_ptr, log_probs_ptr, log_prob_strides, labels_ptr, steps_ptr, states_ptr, time, width,
    DIRECTION: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """One sequence's alpha if `DIRECTION` is 1, and its beta if that is -1."""
    sequence = tl.program_id(0).to(INDEX)
    steps, states = tl.load(steps_ptr + sequence).to(INDEX), tl.load(states_ptr + sequence).to(INDEX)
    out_ptr += sequence * time * width
    labels_ptr += sequence * width
    log_probs_ptr += sequence * log_prob_strides[1]

    for turn in range(steps):
        t = turn if DIRECTION == 1 else steps - 1 - turn
        for start in range(0, states, BLOCK):
            state = start + tl.arange(0, BLOCK)
            exists = state < states
            behind = state if DIRECTION == 1 else states - 1 - state  # States that a path has passed.
            label = tl.load(labels_ptr + state, exists, 0)
            emitted = tl.load(log_probs_ptr + t * log_prob_strides[0] + label * log_prob_strides[2], exists)
            if turn == 0:
                total = tl.where(behind < 2, emitted, -INF)
            else:
                # A path stays, moves on by one state, or skips a blank between two different labels.
                previous = out_ptr + (t - DIRECTION) * width + state
                may_move, may_skip = exists & (behind >= 1), exists & (behind >= 2)
                differs = tl.load(labels_ptr + state - 2 * DIRECTION, may_skip, 0) != label
                total = emitted + _log_sum_exp(
                    tl.load(previous, exists, -INF),
                    tl.load(previous - DIRECTION, may_move, -INF),
                    tl.where(differs, tl.load(previous - 2 * DIRECTION, may_skip, -INF), -INF),
                )
            tl.store(out_ptr + t * width + state, total, exists)
        tl.debug_barrier()  # On a GPU other threads read this row next.


def _path_sums(log_probs: Array, lattice: _Lattice, direction: int) -> Array:
    time, (batch, width) = log_probs.shape[0], lattice.labels.shape
    out = full([batch, time, width], -math.inf, log_probs.dtype)
    config = tiles("ctc", states=width)
    launch(_sum_paths, batch, out, log_probs, log_probs.strides, *lattice, time, width, direction, **config)
    return out


@triton.jit
def _loss(first, steps, states, alpha_ptr, width, active):
    """A path ends in the last label or in the blank after it. Without steps only an empty target has one."""
    last, has_steps = alpha_ptr + (first + (steps - 1) * width + states - 1), active & (steps > 0)
    in_blank, in_label = tl.load(last, has_steps, -INF), tl.load(last - 1, has_steps & (states > 1), -INF)
    return -tl.where((steps == 0) & (states == 1), 0, _log_sum_exp(in_blank, in_label, -INF))


@op("_ctc_loss", dtypes=WIDE_FLOATS)
def ctc_loss(
    log_probs: Array, targets: Array, input_lengths: list[int], target_lengths: list[int], blank: int,
    zero_infinity: bool,
) -> tuple[Array, Array]:  # fmt: skip
    lattice = _lattice(log_probs, targets, input_lengths, target_lengths, blank)
    alpha, losses = _path_sums(log_probs, lattice, 1), empty(lattice.steps.shape, log_probs.dtype)
    firsts = iota(losses.shape, alpha.strides[:1])
    elementwise(_loss, losses, firsts, lattice.steps, lattice.states, Pointer(alpha), alpha.shape[2])
    return losses, alpha


@triton.jit
def _has_gradient(t, steps, loss, ZERO_INFINITY: tl.constexpr):
    return (t < steps) & (loss != INF) if ZERO_INFINITY else t < steps


@triton.jit
def _probability_term(log_prob, grad, t, steps, loss, ZERO_INFINITY: tl.constexpr):
    """torch divides each class's paths by its probability and by the target's, so 0 for either gives NaN."""
    term = tl.where(loss - log_prob < INF, libdevice.exp(log_prob), NAN) * grad
    return tl.where(_has_gradient(t, steps, loss, ZERO_INFINITY), term, 0)


@triton.jit
def _path_term(
    alpha, beta, label, row, log_probs_ptr, class_step, state, states, grad, t, steps, loss,
    ZERO_INFINITY: tl.constexpr, active,
):  # fmt: skip
    """Minus the share of the target's paths that go through a state."""
    counts = active & (state < states) & _has_gradient(t, steps, loss, ZERO_INFINITY)
    emitted = tl.load(log_probs_ptr + (row + label * class_step), counts)
    return tl.where(counts, -libdevice.exp(alpha + beta + loss - emitted) * grad, 0)


@op("_ctc_loss_backward", dtypes=WIDE_FLOATS)
def ctc_loss_backward(
    grad: Array, log_probs: Array, targets: Array, input_lengths: list[int], target_lengths: list[int],
    losses: Array, alpha: Array, blank: int, zero_infinity: bool,
) -> Array:  # fmt: skip
    decline_if_deterministic_on_gpu()
    lattice = _lattice(log_probs, targets, input_lengths, target_lengths, blank)
    time, (batch, width) = log_probs.shape[0], lattice.labels.shape
    require(grad.shape == losses.shape == (batch,) and alpha.shape == (batch, time, width))
    require(grad.dtype == losses.dtype == alpha.dtype == log_probs.dtype)

    # From here on the dimensions are the sequence, the time, and the class or the state.
    out = empty(log_probs.shape, log_probs.dtype)
    by_class, log_prob_rows = out.transpose(0, 1), log_probs.transpose(0, 1)
    grad, steps, states, losses = (
        each.view(batch, 1, 1) for each in (grad, lattice.steps, lattice.states, losses)
    )
    shared = grad, iota([time, 1]), steps, losses, zero_infinity
    elementwise(_probability_term, by_class, log_prob_rows, *shared)

    terms = beta = _path_sums(log_probs, lattice, -1)
    labels, rows = lattice.labels.unsqueeze(1), iota([batch, time, 1], log_prob_rows.strides)
    elementwise(
        _path_term, terms, alpha, beta, labels, rows, Pointer(log_probs), log_probs.strides[2],
        iota([width]), states, *shared,
    )  # fmt: skip

    # Every other state is a blank. Summed first, those do not contend for one element.
    blanks = call("sum.dim_IntList", terms.narrow(2, 0, width // 2 + 1, step=2), [2])
    elementwise(plus, by_class.select(2, blank), by_class.select(2, blank), blanks)
    labels, terms = (each.narrow(2, 1, width // 2, step=2) for each in (labels, terms))
    scatter(elements_along(by_class, 2, labels.expand(terms.shape)), terms, "sum")
    return out
