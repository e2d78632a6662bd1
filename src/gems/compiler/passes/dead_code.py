"""Drops the ops that nothing depends on. In SSA form, one backward sweep meets every use before its
definition.
"""

from ..ir import Region, Value
from ..opset import TERMINATORS, must_run


def remove_dead_code(body: Region) -> None:
    _sweep(body, set())


def _sweep(region: Region, used: set[Value]) -> None:
    kept = []
    for op in reversed(region.ops):
        if op.name in TERMINATORS or used.intersection(op.results) or must_run(op):
            for inner in op.regions:
                _sweep(inner, used)
            used.update(op.operands)
            kept.append(op)
    region.ops = kept[::-1]
