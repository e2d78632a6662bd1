"""The stable sort of a matrix's rows, on which the whole family builds."""

import math

import torch
import triton
import triton.language as tl

from ...meta.array import Array
from ...meta.declining import require
from ...meta.shapes import Shape, cdiv, contiguous_strides, fit, with_size
from ...plan.builder import empty
from ...plan.launch import launch, tiles, workers
from ...templates.copying import bits, contiguous, copy
from ...templates.elementwise import elementwise
from ...templates.operands import Pointer
from .keys import KEY_TYPES, key_of, row_starts, unpack, word_type
from .merging import merge_runs
from .runs import DIGITS, by_comparing_all, by_network, by_radix

Ordered = tuple[Array, Array]  # Values, and the positions that they came from.


def as_rows(x: Array, dim: int) -> Array:
    """A contiguous matrix whose rows run along `dim`."""
    x = x.movedim(dim, -1) if x.ndim else x.unsqueeze(0)
    return contiguous(x).view(math.prod(x.shape[:-1]), x.shape[-1])


def from_rows(rows: Array, shape: Shape, dim: int, strides: Shape | None = None) -> Array:
    """Undoes `as_rows`, into a result with these strides."""
    if not shape:
        return rows.view()
    strides = strides or contiguous_strides(shape)
    moved = rows.view(*with_size(shape, dim), shape[dim]).movedim(-1, dim)
    if all(
        size == 1 or own == wanted for size, own, wanted in zip(shape, moved.strides, strides, strict=True)
    ):
        return moved.as_strided(shape, strides)
    return copy(empty(shape, rows.dtype, strides), moved)


def empty_ordered(x: Array, kept: int) -> Ordered:
    return empty([x.shape[0], kept], x.dtype), empty([x.shape[0], kept], torch.int64)


def sort_rows(x: Array, descending: bool = False, kept: int | None = None) -> Ordered:
    """`x` is contiguous. Only the first `kept` of each sorted row are returned."""
    require(x.shape[1] < 2**31, "too large")
    values, positions = empty_ordered(x, x.shape[1] if kept is None else kept)
    if values.numel:
        sort = _sort_by_halves if x.dtype.itemsize == 8 else _sort_by_words
        sort(x.bitcast(torch.uint8) if x.dtype == torch.bool else x, -int(descending), values, positions)
    return values, positions


def _sort_by_words(x: Array, flip: int, values: Array, positions: Array) -> None:
    rows, size = x.shape
    config = tiles("sort", size=size)
    method, longest = config.pop("method"), config.pop("MAX_RUN")
    run = fit(size, config.pop("MIN_RUN", 1), longest)
    runs, word = cdiv(size, run), word_type(x)

    if method == "network":
        share = max(config.pop("BLOCK") // run, 1)
        outputs = [values.bitcast(x.dtype), positions] if runs == 1 else [words := empty(x.shape, word)]
        vector = 1 if size % 16 else 16 // x.dtype.itemsize
        launch(
            by_network, cdiv(rows, share) * runs, x, outputs, rows, size, outputs[0].shape[1], runs, flip,
            word, share, run, vector, **config,
        )  # fmt: skip
        if runs == 1:
            return
    elif method == "comparing_all":
        assert runs == 1
        words = empty(x.shape, word)
        launch(by_comparing_all, cdiv(rows, config["ROWS"]), x, words, rows, size, flip, RUN=run, **config)
    else:
        share = cdiv(rows, workers() * config.pop("programs_per_worker"))
        programs, places, run = cdiv(rows, share) * runs, KEY_TYPES[x.dtype.itemsize].itemsize, min(run, size)
        words, spare = empty(x.shape, word), empty([programs, run], word)
        counts = empty([programs, places, DIGITS.value], torch.int32)
        launch(
            by_radix, programs, x, words, spare, counts, rows, size, run, runs, share, flip, places, **config
        )

    words = merge_runs(words, run).narrow(1, 0, values.shape[1])
    elementwise(unpack, [bits(values), positions], words, row_starts(x), Pointer(bits(x)))


@triton.jit
def _lower_half(x, flip):
    return key_of(x, flip).to(tl.int32) ^ -(2**31)  # It has no sign.


@triton.jit
def _upper_half(position, row_start, x_ptr, flip, active):
    return (key_of(tl.load(x_ptr + (row_start + position), active), flip) >> 32).to(tl.int32)


@triton.jit
def _through_both(second, row_start, first_ptr, x_ptr, active):
    position = tl.load(first_ptr + (row_start + second), active)
    return tl.load(x_ptr + (row_start + position), active), position


def _sort_by_halves(x: Array, flip: int, values: Array, positions: Array) -> None:
    """A 64-bit key leaves no room in a word: sorts by its lower half and then, stably, by its upper one."""
    halves, starts = empty(x.shape, torch.int32), row_starts(x)
    elementwise(_lower_half, halves, x, flip)
    _, first = sort_rows(halves)
    elementwise(_upper_half, halves, first, starts, Pointer(x), flip)
    _, second = sort_rows(halves, kept=values.shape[1])
    elementwise(_through_both, [bits(values), positions], second, starts, Pointer(first), Pointer(bits(x)))
