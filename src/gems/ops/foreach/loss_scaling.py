"""The two ops behind `torch.amp.GradScaler`."""

import torch
import triton
import triton.language as tl

from ...dispatch.registry import op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, name_of
from ...plan.builder import on_cpu
from ...plan.launch import launch
from ...plan.number import number
from ...templates.operands import Pointer
from ..pointwise.formulas import INF
from .batches import map_all


def _single(array: Array, dtype: torch.dtype = torch.float32) -> Array:
    require(array.numel == 1 and array.dtype == dtype)
    return array.view()


@triton.jit
def _unscaled(grad, inverse_scale, found_inf_ptr, active):
    is_bad = active & ~(tl.abs(grad) < INF)
    tl.store(found_inf_ptr + tl.zeros(active.shape, tl.int32), 1.0, is_bad)  # All that race store the same.
    return grad * inverse_scale


@op("_amp_foreach_non_finite_check_and_unscale_", dtypes=FLOATS)
def unscale_(grads: list[Array], found_inf: Array, inverse_scale: Array) -> None:
    dtypes = FLOATS if on_cpu() else FLOATS - {torch.bfloat16}
    for grad in grads:
        require(grad.dtype in dtypes, f"dtype {name_of(grad.dtype)}")
    shared = _single(inverse_scale), Pointer(_single(found_inf))
    map_all((_unscaled, grad, [grad, *shared]) for grad in grads)


@triton.jit
def _update_scale(scale_ptr, good_steps_ptr, found_inf_ptr, growth, backoff, interval):
    scale, good_steps = tl.load(scale_ptr), tl.load(good_steps_ptr) + 1
    has_overflowed, is_due = tl.load(found_inf_ptr) != 0, good_steps == interval
    grown = (scale * growth).to(tl.float32)
    new = tl.where(is_due & (tl.abs(grown) < INF), grown, scale)
    tl.debug_barrier()  # On a GPU every thread loads, and one stores.
    tl.store(scale_ptr, tl.where(has_overflowed, (scale * backoff).to(tl.float32), new))
    tl.store(good_steps_ptr, tl.where(has_overflowed | is_due, 0, good_steps))


@op("_amp_update_scale_", dtypes=frozenset({torch.float32}))
def update_scale_(
    scale: Array, good_steps: Array, found_inf: Array, growth: float, backoff: float, interval: int
) -> Array:
    state = _single(scale), _single(good_steps, torch.int32), _single(found_inf)
    factors = (number(each).to(torch.float64) for each in (growth, backoff))
    launch(_update_scale, 1, *state, *factors, interval)
    return scale
