"""Rewrites inline assembly, and `map_elementwise` with a `pack`, as ops that take one element at a time.

Both take `pack` neighbouring elements at once. So each operand is split into `pack` smaller blocks, with the
first, the second and so on of every group, and the results are joined again.
"""

from ..ir import Op, Region, Shape, Value
from ..op_builder import OpBuilder
from ..ptx.translation import translate


def expand_packed_ops(body: Region) -> None:
    _visit(body, {})


def refuse_if_inexpansible(op: Op) -> None:
    if _pack_of(op).bit_count() != 1:
        raise op.unsupported("has no CPU lowering with a pack that is no power of two")
    if op.name == "elementwise_inline_asm":
        _Expander(op, []).expand()


def _pack_of(op: Op) -> int:
    return int(op.attributes["pack" if op.name == "map_elementwise" else "packed_element"])


def _visit(region: Region, replacements: dict[Value, Value]) -> None:
    ops: list[Op] = []
    for op in region.ops:
        op.operands = [replacements.get(operand, operand) for operand in op.operands]
        for inner in op.regions:
            _visit(inner, replacements)
        if op.name == "elementwise_inline_asm" or (op.name == "map_elementwise" and _pack_of(op) > 1):
            replacements.update(zip(op.results, _Expander(op, ops).expand(), strict=True))
        else:
            ops.append(op)
    region.ops = ops


class _Expander(OpBuilder):
    def expand(self) -> list[Value]:
        op, pack = self.at, _pack_of(self.at)
        if pack == 1 or op.result.numel < pack:  # Too few for a group: each element fills one by itself.
            return [group[0] for group in self.computed([[x] * pack for x in op.operands], op.result.shape)]
        groups = self.computed([self.split(x, pack) for x in op.operands], (op.result.numel // pack,))
        return [self.reshape(self.joined(group), op.result.shape) for group in groups]

    def computed(self, packs: list[list[Value]], shape: Shape) -> list[list[Value]]:
        op = self.at
        if op.name == "elementwise_inline_asm":
            return translate(op, packs, shape, self.ops)
        operands = [x for elements in packs for x in elements]
        self.ops.append(mapped := Op(op.name, operands, {"pack": 1}, op.regions, op.location))
        return [[mapped.add_result(x.element, shape) for _ in range(_pack_of(op))] for x in op.results]

    def split(self, block: Value, ways: int) -> list[Value]:
        if ways == 1:
            return [block]
        half = block.numel // 2
        self.ops.append(split := Op("split", [self.reshape(block, (half, 2))], location=self.at.location))
        evens, odds = (self.split(split.add_result(block.element, (half,)), ways // 2) for _ in range(2))
        return [x for pair in zip(evens, odds, strict=True) for x in pair]

    def joined(self, blocks: list[Value]) -> Value:
        if len(blocks) == 1:
            return blocks[0]
        evens, odds = self.joined(blocks[::2]), self.joined(blocks[1::2])
        return self.reshape(
            self.emit("join", [evens, odds], evens.element, (evens.numel, 2)), (2 * evens.numel,)
        )
