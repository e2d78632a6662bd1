"""Drops the reshapes that keep a block's shape. `tl.sum(x)` makes one, and it would cost a buffer."""

from ..ir import Region, Value, replace_uses


def remove_idle_reshapes(body: Region) -> None:
    sources: dict[Value, Value] = {}
    for op in body.walk():
        if op.name == "reshape" and op.result.shape == op.operands[0].shape:
            sources[op.result] = sources.get(op.operands[0], op.operands[0])
    replace_uses(body, sources)
