"""Writes new tokens' keys and values into the cache that `paged_attention` reads."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..language.blocks import store
from ..meta.array import Array, iota
from ..meta.declining import require
from ..plan.builder import bump_version
from ..templates.elementwise import for_each
from ..templates.operands import As, Pointer
from .declare import custom_op, require_floats, require_indices, require_shape, with_shortcut


def write_paged_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor
) -> None:
    """Stores token t, of (tokens, heads, head size), in block `slots[t] // block size` of the caches.

    A negative slot skips its token. No two tokens may share a slot. No gradient flows into the caches.
    """
    if torch.is_grad_enabled():
        key, value = key.detach(), value.detach()
    _call(key, value, key_cache, value_cache, slots)


@triton.jit
def _check(slot, capacity, active):
    tl.device_assert((slot < capacity) | ~active, "slot out of bounds")


@triton.jit
def _write(value, slot, within, cache_ptr, block_step, token_step, block_size, capacity, active):
    start = slot // block_size * block_step + slot % block_size * token_step
    store(cache_ptr + start + within, value, active & (slot >= 0) & (slot < capacity))


@custom_op(
    "write_paged_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache,"
    " Tensor slots) -> ()",
    fake=lambda *arguments: None,
    invalid="a slot lies beyond the cache",
)
def _write_paged_cache(key: Array, value: Array, key_cache: Array, value_cache: Array, slots: Array) -> None:
    require_floats(key=key, value=value, key_cache=key_cache, value_cache=value_cache)
    require_indices(slots=slots)
    require(slots.ndim == 1, "slots must have one dimension")
    are_paged = key_cache.ndim == value_cache.ndim == 4 and key_cache.shape[:2] == value_cache.shape[:2]
    require(are_paged and key_cache.shape[1], "the caches must be (blocks, block size, heads, head size)")
    require_shape((*slots.shape, *key_cache.shape[2:]), key=key)
    require_shape((*slots.shape, *value_cache.shape[2:]), value=value)

    blocks, block_size = key_cache.shape[:2]
    for_each(_check, slots.shape, slots, blocks * block_size)
    for new, cache in ((key, key_cache), (value, value_cache)):
        for_each(
            _write, new.shape, new, As(slots.view(*slots.shape, 1, 1), torch.int64),
            iota(new.shape, (0, *cache.strides[2:])), Pointer(cache), *cache.strides[:2], block_size,
            blocks * block_size,
        )  # fmt: skip
    bump_version([key_cache, value_cache])


_call = with_shortcut(_write_paged_cache)
