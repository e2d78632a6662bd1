"""Epilogues: pointwise work that a product or a convolution does on each tile before it stores anything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..language.blocks import TilePlace, apply_formula, concatenated, offset_of, read_tile, store
from ..meta.array import Array
from ..plan.builder import fusible
from .elementwise import elementwise
from .operands import As, Operands


@dataclass(frozen=True)
class Epilogue:
    """Stores `formula(result, *operands)` in `outputs`, in place of the result. Arrays have its shape."""

    formula: JITFunction
    outputs: Sequence[Array]
    operands: Sequence[Any]  # As `elementwise` takes them, with each array in an `As`.

    def transpose(self) -> Epilogue:
        def turned(each: Any) -> Any:
            is_array = isinstance(each, As) and isinstance(each.operand, Array)
            return replace(each, operand=each.operand.transpose()) if is_array else each

        return Epilogue(
            self.formula, [each.transpose() for each in self.outputs], list(map(turned, self.operands))
        )

    def apply_to(self, result: Array) -> None:
        """In a launch of its own, for a result that had to be stored."""
        elementwise(self.formula, self.outputs, result, *self.operands)


def epilogue_argument(epilogue: Epilogue | None) -> tuple[Any, ...]:
    """What `store_epilogue` takes. It is empty without an epilogue."""
    if not epilogue:
        return ()
    operands = Operands(epilogue.operands, epilogue.outputs[0].shape)
    values, strides, types = operands.arguments([each.strides for each in operands.walked.values()])
    outputs = epilogue.outputs, [each.strides for each in epilogue.outputs]
    return epilogue.formula, values, [(), *strides], [None, *types], *outputs


@triton.jit
def store_epilogue(
    epilogue, result, coordinates, active, limits=None, BROADCASTS_LOADS: tl.constexpr = False
):
    """`BROADCASTS_LOADS` is as in `TilePlace`, and needs the `limits` of the rows and the columns."""
    row_limit, column_limit = (0, 0) if limits is None else limits
    # The parts are not assigned to names, which would make tensors of the constants among them.
    results = apply_formula(
        epilogue[0], read_tile, concatenated((result,), epilogue[1]), epilogue[2], epilogue[3],
        TilePlace(coordinates, row_limit, column_limit, BROADCASTS_LOADS), active,
    )  # fmt: skip
    for k in tl.static_range(len(epilogue[4])):
        store(epilogue[4][k] + offset_of(coordinates, epilogue[5][k]), results[k], active)


@fusible
def with_epilogue(
    out: Array, inputs: Sequence[Array | None], plan: Callable[[Epilogue | None], None]
) -> None:
    """`plan` computes `out` from `inputs`. In a graph, it may be given the ops that follow as an epilogue."""
    plan(None)
