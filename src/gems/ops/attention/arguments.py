"""The groups of values that the kernels take as one argument.

A launch passes each as a plain tuple, and the kernel gives the fields their names back: `q = Operand(*q)`.
They are flat because Triton 3.6 loses the types of a nested tuple that is passed on.
"""

from typing import Any, NamedTuple

from ...meta.array import Array, Strides


class Operand(NamedTuple):
    """An array of shape (batch, heads, rows, columns)."""

    ptr: Any
    batch_stride: Any
    head_stride: Any
    row_stride: Any
    column_stride: Any
    columns: Any


class Sequences(NamedTuple):
    """Where each batch entry's queries, or its keys, lie among an operand's rows."""

    max_length: Any
    rows: Any
    starts_ptr: Any  # None unless the sequences are packed.
    lengths_ptr: Any  # None unless a sequence may use only the first of its rows.


class Dropout(NamedTuple):
    seed_ptr: Any
    probability: Any
    keep_scale: Any  # 1 / (1 - probability)


class PageTable(NamedTuple):
    ptr: Any
    batch_stride: Any
    entry_stride: Any
    pages: Any  # How many the cache has.


def operand(array: Array | None) -> Strides | None:
    """An `Operand`, as `Strides` so that steps of 0 and 1 are compiled in. One value a row is one column."""
    if array is None:
        return None
    array = array.unsqueeze(3) if array.ndim == 3 else array
    batch_stride, head_stride, row_stride, column_stride = array.strides
    return Strides(Operand(array, batch_stride, head_stride, row_stride, column_stride, array.shape[3]))
