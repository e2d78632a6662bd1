"""Tensors as text: in blocks to read, and one element a line to diff."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch

from .. import userfiles

DUMP_VERSION = 1
_MOST_MATRICES = 8


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """The exact values. The tools compute in NumPy, so as not to rest on the kernels under suspicion."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        tensor = tensor.float()
    return tensor.clone().numpy()  # Memory that numpy has seen can never be resized again.


def describe(tensor: torch.Tensor) -> str:
    offset = f", offset {tensor.storage_offset()}" if tensor.storage_offset() else ""
    return f"shape {tuple(tensor.shape)}, stride {tensor.stride()}{offset}, {tensor.dtype}, {tensor.device}"


def block_sizes(block: int | Sequence[int]) -> tuple[int, int]:
    sizes = (block, block) if isinstance(block, int) else tuple(block)
    if len(sizes) != 2 or min(sizes) < 1:
        raise ValueError(f"block must be a positive size, or (rows, columns), not {block}")
    return sizes[0], sizes[1]


def format_tensor(
    tensor: torch.Tensor, name: str = "", *, block: int | Sequence[int] = 8, digits: int = 4, limit: int = 32
) -> str:
    """Rules separate the blocks of the last two dimensions; at most `limit` rows and columns are shown."""
    sizes = block_sizes(block)
    lines = [f"{name}: {describe(tensor)}" if name else describe(tensor)]
    if tensor.numel():
        array = np.atleast_2d(as_array(tensor))
        for count, index in enumerate(np.ndindex(array.shape[:-2])):
            if count == _MOST_MATRICES:
                lines.append(f"... and {math.prod(array.shape[:-2]) - count} more matrices")
                break
            lines += [f"[{', '.join(map(str, index))}]"] if index else []
            lines += _matrix_lines(array[index], sizes, digits, limit)
    return "\n".join(lines)


def print_tensor(
    tensor: torch.Tensor, name: str = "", *, block: int | Sequence[int] = 8, digits: int = 4, limit: int = 32
) -> None:
    print(format_tensor(tensor, name, block=block, digits=digits, limit=limit))


def dump(tensor: torch.Tensor, path: userfiles.StrPath, *, digits: int | None = None) -> None:
    """Writes `[index] value` lines, exactly or to `digits` digits. Strides and device are left out."""
    array = as_array(tensor)
    lines = [f"# gems dump {DUMP_VERSION}: shape {array.shape}, {tensor.dtype}"]
    lines += [f"{list(index)} {_number(value, digits)}" for index, value in np.ndenumerate(array)]
    userfiles.write_text(path, "\n".join(lines) + "\n")


def _number(value: np.generic, digits: int | None) -> str:
    return f"{value:.{digits}g}" if digits and isinstance(value, np.inexact) else str(value)


def _matrix_lines(matrix: np.ndarray, block: tuple[int, int], digits: int, limit: int) -> list[str]:
    rows, columns = (_shown(size, limit) for size in matrix.shape)
    cells = {(i, j): _number(matrix[i, j], digits) for i in rows for j in columns}
    width = max(map(len, [*cells.values(), str(columns[-1])]))
    margin = len(str(rows[-1]))

    def line(label: object, texts: dict[int, str]) -> str:
        text = f"{label:>{margin}}"
        for previous, j in zip([-1, *columns], columns, strict=False):
            text += " ..." * (j != previous + 1) + " |" * (j // block[1] != previous // block[1])
            text += f" {texts[j]:>{width}}"
        return text

    header = line("", {j: str(j) for j in columns})
    rule = "".join("+" if character == "|" else "-" for character in header)
    lines = [header]
    for _, group in groupby(enumerate(rows), lambda pair: pair[1] // block[0]):
        lines.append(rule)
        for position, i in group:
            lines += ["..."] if position and i != rows[position - 1] + 1 else []
            lines.append(line(i, {j: cells[i, j] for j in columns}))
    return lines


def _shown(size: int, limit: int) -> list[int]:
    """Both ends, because edges are where kernels go wrong."""
    half = max(limit // 2, 1)
    return list(range(size)) if size <= max(limit, 2) else [*range(half), *range(size - half, size)]
