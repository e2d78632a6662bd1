"""A case for any pointwise op that gems registers, derived from its schema."""

from functools import partial

import torch
from torch._ops import OpOverload

from gems.tools.inputs import Maker, pointwise_arguments, pointwise_overload, pointwise_overloads

from ..case import ROWS, AnyCase, Case, PerDevice, Shapes, at_least

_SHAPES = Shapes(ROWS.cpu.partition("|")[0], ROWS.gpu.partition("|")[0])


def case_for(name: str) -> Case | None:
    op = pointwise_overload(name)
    if op is None:
        return None
    dtypes = PerDevice("float32", "float32") if _takes_floats(op) else PerDevice("int32", "int32")
    inputs = partial(pointwise_arguments, op)
    return Case(
        str(op).removeprefix("aten."), op, inputs, _SHAPES, at_least(None), dtypes=dtypes, quick=False
    )


def every_case() -> list[AnyCase]:
    packets = dict.fromkeys(name.partition(".")[0] for name in pointwise_overloads())
    return [case for packet in packets if (case := case_for(packet))]


def _takes_floats(op: OpOverload) -> bool:
    try:
        op(*pointwise_arguments(op, Maker(torch.float32, torch.device("cpu")), 2))
    except (RuntimeError, TypeError):
        return False
    return True
