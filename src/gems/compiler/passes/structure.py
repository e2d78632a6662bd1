"""Turns a module into one function of structured control flow.

Calls are inlined. The branches that an early `return` leaves become nested `if`s, each arm holding
its own copy of what follows; Triton forbids `return` in a loop, so the branches form no cycle.
"""

from ...runtime.errors import CompileError
from ..ir import Function, Op, Region, Value
from ..kinds import IGNORED
from ..reader import Body, Module

_RETURNS = {"return", "reduce.return", "scan.return", "map_elementwise.return"}


def structure(module: Module) -> Function:
    for name, op in module.functions.items():
        if op.attributes.get("sym_visibility", "public") == "public":
            try:
                return Function(name, _Cloner(module).region(module.bodies[op][0], {}))
            except (LookupError, ValueError, TypeError, StopIteration, RecursionError) as error:
                raise CompileError(f"the TTIR of {name} is malformed: {error!r}") from error
    raise CompileError("the TTIR holds no kernel")


class _Cloner:
    def __init__(self, module: Module) -> None:
        self.module = module

    def region(self, body: Body, clones: dict[Value, Value]) -> Region:
        if not body.blocks:
            return Region(ops=[Op("yield")])
        entry = next(iter(body.blocks.values()))
        arguments = [Value(old.element, old.shape, name=old.name) for old in entry.arguments]
        return Region(arguments, self.block(body, entry, arguments, clones))

    def block(
        self, body: Body, block: Region, arguments: list[Value], clones: dict[Value, Value]
    ) -> list[Op]:
        clones.update(zip(block.arguments, arguments, strict=True))
        ops: list[Op] = []
        for old in block.ops:
            operands = [clones[operand] for operand in old.operands]
            if old.name == "call":
                callee = self.module.bodies[self.module.functions[old.attributes["callee"]]][0]
                ops += self.block(callee, next(iter(callee.blocks.values())), operands, {})
                clones.update(zip(old.results, ops.pop().operands, strict=True))
            elif old.name == "br":
                ops += self.block(body, body.blocks[old.attributes["successors"][0]], operands, clones)
            elif old.name == "cond_br":
                ops += self.branch(body, old, operands, clones)
            elif old.name not in IGNORED:
                name = "yield" if old.name in _RETURNS else old.name
                regions = [self.region(inner, clones) for inner in self.module.bodies.get(old, [])]
                if old.name in ("reduce", "scan"):
                    _drop_assertions(regions[0])
                op = Op(name, operands, dict(old.attributes), regions, old.location)
                clones.update((value, op.add_result(value.element, value.shape)) for value in old.results)
                ops.append(op)
        return ops

    def branch(self, body: Body, old: Op, operands: list[Value], clones: dict[Value, Value]) -> list[Op]:
        split = 1 + old.attributes["operandSegmentSizes"][1]
        passed = (operands[1:split], operands[split:])
        arms = [
            Region(ops=self.block(body, body.blocks[label], arguments, dict(clones)))
            for label, arguments in zip(old.attributes["successors"], passed, strict=True)
        ]
        choice = Op("if", operands[:1], regions=arms, location=old.location)
        for value in arms[0].yielded:
            choice.add_result(value.element, value.shape)
        return [choice, Op("yield", list(choice.results))]


def _drop_assertions(combiner: Region) -> None:
    """Debug mode checks each `+` for overflow, but a combiner also runs on lanes that are thrown away."""
    combiner.ops = [op for op in combiner.ops if op.name != "assert"]
    for op in combiner.ops:
        for inner in op.regions:
            _drop_assertions(inner)
