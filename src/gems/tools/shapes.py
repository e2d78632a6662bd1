"""Shapes and dtypes as users type them."""

import re

import torch

from ..userfiles import UserError

Shape = tuple[int, ...]

MAX_RANK = 8
_TIMES = "x*\N{MULTIPLICATION SIGN}"
_DTYPE_ALIASES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_DTYPES = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split()


def parse_shape(text: str) -> Shape:
    """`128x64`, `128, 64`, `(128, 64)` and `128 64` are one shape."""
    bare = " ".join(text.lower().replace('"', " ").replace("'", " ").split()).strip(" ()[],;")
    shown = repr(text if len(text) < 60 else text[:60] + "...")
    if re.search(f"[{_TIMES}]", bare) and re.search(r"[0-9][,;\s]+[0-9]", bare):
        raise UserError(f"{shown} mixes separators; write one shape such as 1024x768")
    sizes = re.split(rf" ?[{_TIMES},;|] ?| ", bare, maxsplit=MAX_RANK)
    if len(sizes) > MAX_RANK:
        raise UserError(f"{shown} has more than {MAX_RANK} sizes")
    # A leading zero is refused, since `4,096` is far likelier to be one size than two.
    if not all(re.fullmatch(r"[1-9][0-9]{0,10}", size) for size in sizes):
        raise UserError(f"{shown} is not a shape: write whole sizes from 1 up, such as 1024x768")
    return tuple(map(int, sizes))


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
