"""Shapes and dtypes as users type them."""

import re

import torch

from ..userfiles import UserError

Shape = tuple[int, ...]

MAX_RANK = 8
_TIMES = "x*\N{MULTIPLICATION SIGN}"
_SEPARATOR = rf"(?<=[0-9])(?: ?[{_TIMES},;|] ?| )(?=[0-9])"
_DTYPE_ALIASES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_DTYPES = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split()


def parse_shape(text: str) -> Shape:
    """`128x64`, `128, 64`, `(128, 64)` and `128 64` are one shape."""
    bare = " ".join(text.lower().replace('"', " ").replace("'", " ").split()).strip(" ()[],;")
    shown = repr(text if len(text) < 60 else text[:60] + "...")
    if _mixes_separators(text, bare):
        raise UserError(f"{shown} mixes separators; write one shape such as 1024x768")
    sizes = re.split(rf" ?[{_TIMES},;|] ?| ", bare, maxsplit=MAX_RANK)
    if len(sizes) > MAX_RANK:
        raise UserError(f"{shown} has more than {MAX_RANK} sizes")
    # A leading zero is refused, since `4,096` is far likelier to be one size than two.
    if not all(re.fullmatch(r"[1-9][0-9]{0,10}", size) for size in sizes):
        raise UserError(f"{shown} is not a shape: write whole sizes from 1 up, such as 1024x768")
    return tuple(map(int, sizes))


def _mixes_separators(text: str, bare: str) -> bool:
    """As do `1,024x768`, `1 024;768` and `"1,024",768`, where one size has a mark for thousands."""
    marks = {re.sub(f"[{_TIMES}]", "x", mark.strip()) for mark in re.findall(_SEPARATOR, bare)}
    cells = [cell for cell in re.split("[\"']", text) if re.search("[0-9]", cell)]
    return len(marks) > 1 or (len(cells) > 1 and any(re.search(_SEPARATOR, cell) for cell in cells))


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def parse_dtype(text: str) -> torch.dtype:
    name = text.strip().lower().removeprefix("torch.")
    name = _DTYPE_ALIASES.get(name, name)
    if name not in _DTYPES:
        raise UserError(f"unknown dtype {text!r}; choose from {', '.join(_DTYPES)}")
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def format_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
