"""Turns a module into one function of structured control flow.

Calls are inlined. The branches that an early `return` leaves become nested `if`s, each arm holding
its own copy of what follows; Triton forbids `return` in a loop, so the branches form no cycle.

What cannot be compiled is refused here, before any pass could drop it as unused.
"""

from ...runtime.errors import CompileError
from ..ir import Function, Op, Region, Value
from ..opset import ELEMENTWISE, IGNORED, OPS
from ..reader import Body, Module
from .packed_ops import refuse_if_inexpansible

_RETURNS = {"return", "reduce.return", "scan.return", "map_elementwise.return"}
_ALLOWED_IN_COMBINERS = ELEMENTWISE | {"constant", "poison", "if", "yield"}


def structure(module: Module) -> Function:
    name = module.kernel_name
    try:
        return Function(name, _Cloner(module).region(module.bodies[module.functions[name]][0], {}))
    except (LookupError, ValueError, TypeError, StopIteration, RecursionError) as error:
        raise CompileError(f"the TTIR of {name} is malformed: {error!r}") from error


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
                _refuse_if_unsupported(op)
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


def _refuse_if_unsupported(op: Op) -> None:
    if op.name not in OPS:
        raise op.unsupported()
    # An elementwise op is evaluated wherever its result is needed: perhaps twice, perhaps never.
    if op.name == "extern_elementwise" and not op.attributes["pure"]:
        raise op.unsupported("has no CPU lowering with is_pure=False")
    if op.name in ("elementwise_inline_asm", "map_elementwise"):
        refuse_if_inexpansible(op)
    if op.name in ("reduce", "scan", "map_elementwise"):
        for inner in op.regions[0].walk():
            if inner.name not in _ALLOWED_IN_COMBINERS:
                raise inner.unsupported("has no CPU lowering inside a combiner or a mapped function")


def _drop_assertions(combiner: Region) -> None:
    """Debug mode checks each `+` for overflow, but a combiner also runs on lanes that are thrown away."""
    combiner.ops = [op for op in combiner.ops if op.name != "assert"]
    for op in combiner.ops:
        for inner in op.regions:
            _drop_assertions(inner)
