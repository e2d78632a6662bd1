"""Translates a native function, statement by statement."""

import ast
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .emitter import Function, Module, Value, literal, require_type, signature_of, symbol_of
from .expressions import Expressions
from .intrinsics import object_builders
from .memory import scalar_of

_PERSONALITY = "__gxx_personality_v0"  # What tells C++'s unwinder about a function's landing pads.


class _Loop(NamedTuple):
    next_turn: str
    end: str


@cache
def _definitions_in(path: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(Path(path).read_text())
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


def translate(module: Module, function: Function, is_exported: bool) -> str:
    """Its definition in LLVM IR."""
    return _Translator(module, function).definition("" if is_exported else "internal")


class _Translator(Expressions):
    def __init__(self, module: Module, function: Function) -> None:
        super().__init__(module, function)
        self.function, self.signature = function, signature_of(function)
        self.loops: list[_Loop] = []
        self.cleanup: list[ast.stmt] = []  # The `finally` block, inside its `try`.
        self.personality = ""

    def definition(self, linkage: str) -> str:
        code = self.code
        parameters: list[str] = []
        for name, annotation in self.signature.parameters.items():
            if self.function in object_builders and not parameters:
                parameters.append(f"ptr sret(i64) %{name}.place")
                code.lines.append(f"%{name}.given = ptrtoint ptr %{name}.place to i64")
            else:
                parameters.append(f"{scalar_of(annotation).llvm} %{name}.given")
            self._assign(ast.Name(name), code.widen(f"%{name}.given", annotation))
        self._block(_definitions_in(inspect.getfile(self.function))[self.function.__name__].body)
        code.lines.append("ret void" if self.signature.result is None else "unreachable")
        head = f"{linkage} {self.signature.llvm_result} @{symbol_of(self.function)}({', '.join(parameters)})"
        # Without `uwtable` an exception of torch's could not pass through.
        return "\n".join(
            [f"define {head} uwtable {self.personality} {{", *code.allocations, *code.lines, "}"]
        )

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._statement(statement)
            except Exception as error:
                error.add_note(f"in {inspect.getfile(self.function)}:{statement.lineno}")
                raise

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case ast.Expr(call):
                self.value(call)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(sources)):
                for target, value in zip(targets, list(map(self.value, sources)), strict=True):
                    self._assign(target, value)
            case ast.Assign([target], source):
                self._assign(target, self.value(source))
            case ast.AugAssign(target, op, source):
                location = self.location(target)
                self.code.store(location, self.arithmetic(op, self.code.load(location), self.value(source)))
            case ast.If(test, body, orelse):
                self._if(test, body, orelse)
            case ast.While(test, body, []):
                self._loop(lambda: self.value(test), body, lambda: None)
            case ast.For(ast.Name() as counter, ast.Call(ast.Name("range"), bounds), body, []):
                self._for(counter, list(map(self.value, bounds)), body)
            case ast.Break():
                self.code.leave(f"br label %{self.loops[-1].end}")
            case ast.Continue():
                self.code.leave(f"br label %{self.loops[-1].next_turn}")
            case ast.Return(result):
                self._return(result)
            case ast.Try(body, [], [], cleanup) if not self.cleanup and not self.loops:
                self._try(body, cleanup)
            case _:
                raise TypeError(f"native code cannot hold `{ast.unparse(node)}`")

    def _assign(self, target: ast.expr, value: Value) -> None:
        """A variable keeps the type of its first value."""
        if isinstance(target, ast.Name) and target.id not in self.variables:
            self.variables[target.id] = self.code.variable(value.type)
        self.code.store(self.location(target), value)

    def _if(self, test: ast.expr, *branches: list[ast.stmt]) -> None:
        *labels, done = (self.code.new_label() for _ in range(3))
        self.code.branch(self.value(test), *labels)
        for label, statements in zip(labels, branches, strict=True):
            self.code.start(label)
            self._block(statements)
            self.code.leave(f"br label %{done}")
        self.code.enter(done)

    def _for(self, counter: ast.Name, bounds: list[Value], body: list[ast.stmt]) -> None:
        first, end = (literal(0), *bounds)[-2:] if len(bounds) < 3 else bounds
        self._assign(counter, first)
        self._loop(
            lambda: self.compare(ast.Lt(), self.value(counter), end),
            body,
            lambda: self._assign(counter, self.arithmetic(ast.Add(), self.value(counter), literal(1))),
        )

    def _loop(self, goes_on: Callable[[], Value], body: list[ast.stmt], step: Callable[[], None]) -> None:
        code = self.code
        test, inside, next_turn, end = (code.new_label() for _ in range(4))
        code.enter(test)
        code.branch(goes_on(), inside, end)
        code.start(inside)
        self.loops.append(_Loop(next_turn, end))
        self._block(body)
        self.loops.pop()
        code.enter(next_turn)
        step()
        code.leave(f"br label %{test}")
        code.enter(end)

    def _return(self, result: ast.expr | None) -> None:
        operand = "void"
        if result:
            require_type(value := self.value(result), self.signature.result)
            operand = self.code.narrow(value, scalar_of(self.signature.result))
        landing_pad, self.code.landing_pad = self.code.landing_pad, None
        self._block(self.cleanup)
        self.code.landing_pad = landing_pad
        self.code.leave(f"ret {operand}")

    def _try(self, body: list[ast.stmt], cleanup: list[ast.stmt]) -> None:
        """`cleanup` is written out once for each way to leave the block."""
        code = self.code
        self.personality = f"personality ptr {self.module.imported(_PERSONALITY)}"
        landing_pad, done = code.new_label(), code.new_label()
        code.landing_pad, self.cleanup = landing_pad, cleanup
        self._block(body)
        code.landing_pad, self.cleanup = None, []
        self._block(cleanup)
        code.lines.append(f"br label %{done}")
        code.start(landing_pad)
        exception = code.emit("landingpad { ptr, i32 } cleanup")
        self._block(cleanup)
        self.module.imports.add("_Unwind_Resume")  # What LLVM makes of `resume`.
        code.leave(f"resume {{ ptr, i32 }} {exception}")
        code.enter(done)
