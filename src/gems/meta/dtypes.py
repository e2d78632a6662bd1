"""The dtypes that kernels handle, and torch's rules for mixing them."""

from collections.abc import Iterable
from typing import Protocol

import torch
import triton.language as tl

HALVES = frozenset({torch.float16, torch.bfloat16})
WIDE_FLOATS = frozenset({torch.float32, torch.float64})
FLOATS = HALVES | WIDE_FLOATS
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
NUMERIC = FLOATS | INTEGERS
BITWISE = INTEGERS | {torch.bool}
ALL = NUMERIC | {torch.bool}
# Only an op that names these gets them, and its kernels see them as bytes.
FP8 = frozenset({torch.float8_e4m3fn, torch.float8_e5m2})

TRITON_TYPES = {
    torch.bool: tl.int1,
    torch.uint8: tl.uint8,
    torch.int8: tl.int8,
    torch.int16: tl.int16,
    torch.int32: tl.int32,
    torch.int64: tl.int64,
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
    torch.float64: tl.float64,
}
SIGNATURE_NAMES = dict(zip(TRITON_TYPES, "u1 u8 i8 i16 i32 i64 fp16 bf16 fp32 fp64".split(), strict=True))


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def opmath(dtype: torch.dtype) -> torch.dtype:
    """The type that arithmetic on `dtype` is done in."""
    return torch.float32 if dtype in HALVES else dtype


def limits(dtype: torch.dtype) -> tuple[int | float, int | float]:
    """The least and greatest finite values."""
    if dtype == torch.bool:
        return 0, 1
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return info.min, info.max


class Promotable(Protocol):
    @property
    def promotion(self) -> tuple[int, torch.dtype]:
        """Its category (0 with dimensions, 1 without, 2 for a Python number) and its dtype."""


def result_type(operands: Iterable[Promotable]) -> torch.dtype:
    """torch's type promotion. It has three categories: tensors with dimensions, those without, and numbers.

    An operand of a later category matters only if it is of a higher kind, in the order bool, integer, float.
    """
    by_category: dict[int, torch.dtype] = {}
    for category, dtype in (operand.promotion for operand in operands):
        by_category[category] = torch.promote_types(by_category.get(category, dtype), dtype)
    return max((dtype for _, dtype in sorted(by_category.items())), key=_kind)


def _kind(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)
