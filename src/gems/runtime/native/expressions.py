"""Translates the expressions of a native function."""

import ast
import builtins
import typing
from collections.abc import Callable
from typing import Any

from . import intrinsics
from .emitter import Emitter, Function, Location, Module, Value, literal, require_type
from .memory import Pointer, Trailing, fields_of, is_struct, size_of

_INTEGER_OPS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.LShift: "shl", ast.RShift: "ashr",
}  # fmt: skip
_FLOAT_OPS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
# For integers, and for floats.
_PREDICATES = {
    ast.Eq: ("eq", "oeq"), ast.NotEq: ("ne", "une"), ast.Lt: ("slt", "olt"), ast.LtE: ("sle", "ole"),
    ast.Gt: ("sgt", "ogt"), ast.GtE: ("sge", "oge"),
}  # fmt: skip


class Expressions:
    def __init__(self, module: Module, function: Function) -> None:
        self.module, self.code = module, Emitter()
        self.globals: dict[str, Any] = function.__globals__
        self.variables: dict[str, Location] = {}

    def value(self, node: ast.expr) -> Value:
        code = self.code
        if self.is_constant(node):
            return literal(self.constant(node))
        match node:
            case ast.Attribute(owner, "address"):
                return Value(self.value(owner).text, int)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._read(node)
            case ast.BinOp(left, op, right):
                return self.arithmetic(op, self.value(left), self.value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return self._negated(self.value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return code.flag(code.emit(f"xor i1 {code.truth(self.value(operand))}, true"))
            case ast.BoolOp(ast.And(), [first, *rest]):
                return self._choice(first, lambda: self._all(rest), lambda: literal(0))
            case ast.BoolOp(ast.Or(), [first, *rest]):
                return self._choice(first, lambda: literal(1), lambda: self._any(rest))
            case ast.IfExp(test, body, orelse):
                return self._choice(test, lambda: self.value(body), lambda: self.value(orelse))
            case ast.Compare(left, ops, rights):  # Every operand of a chain is evaluated.
                values, result = [self.value(each) for each in (left, *rights)], literal(1)
                for predicate, a, b in zip(ops, values, values[1:], strict=False):
                    result = self.arithmetic(ast.BitAnd(), result, self.compare(predicate, a, b))
                return result
            case ast.Call(callee, arguments, []):
                return self._call(callee, arguments)
        raise TypeError(f"native code cannot hold `{ast.unparse(node)}`")

    def is_constant(self, node: ast.expr) -> bool:
        """Whether Python can evaluate it now: it uses no variable, and calls nothing but `sizeof`."""
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and part.id in self.variables:
                return False
            if isinstance(part, ast.Call) and ast.unparse(part.func) != "sizeof":
                return False
        return True

    def constant(self, node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "<native>", "eval"), self.globals)

    def location(self, node: ast.expr) -> Location:
        match node:
            case ast.Name(name):
                return self.variables[name]
            case ast.Attribute(owner, name):
                base = self.value(owner)
                field = fields_of(base.type)[name]
                return self._at(base, literal(field.offset), field.type)
            case ast.Subscript(owner, index):
                base = self.value(owner)
                (element,) = typing.get_args(base.type)
                return self._at(
                    base, self.arithmetic(ast.Mult(), self.value(index), literal(size_of(element))), element
                )
        raise TypeError(f"`{ast.unparse(node)}` has no address")

    def arithmetic(self, op: ast.operator, left: Value, right: Value) -> Value:
        require_type(right, left.type)
        if left.type is float:
            return Value(self.code.emit(f"{_FLOAT_OPS[type(op)]} {left}, {right.text}"), float)
        require_type(left, int)
        if isinstance(op, ast.FloorDiv | ast.Mod):
            return self._divide(op, left, right)
        return Value(self.code.emit(f"{_INTEGER_OPS[type(op)]} {left}, {right.text}"), int)

    def compare(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        require_type(right, left.type)
        of_integers, of_floats = _PREDICATES[type(op)]
        instruction = f"fcmp {of_floats}" if left.type is float else f"icmp {of_integers}"
        return self.code.flag(self.code.emit(f"{instruction} {left}, {right.text}"))

    def _at(self, base: Value, offset: Value, stored: Any) -> Location:
        return Location(self.code.emit(f"getelementptr i8, ptr {self.code.pointer(base)}, {offset}"), stored)

    def _read(self, node: ast.expr) -> Value:
        """A struct in an array, and a trailing array, lie in place: their value is their address."""
        location = self.location(node)
        if typing.get_origin(location.type) is Trailing:
            return self.code.address(location.pointer, _pointer_to(*typing.get_args(location.type)))
        if isinstance(node, ast.Subscript) and is_struct(location.type):
            return self.code.address(location.pointer, location.type)
        return self.code.load(location)

    def _divide(self, op: ast.operator, left: Value, right: Value) -> Value:
        """LLVM rounds a quotient towards zero, and Python down."""
        quotient, remainder = (
            Value(self.code.emit(f"{name} {left}, {right.text}"), int) for name in ("sdiv", "srem")
        )
        signs_differ = self.compare(ast.Lt(), self.arithmetic(ast.BitXor(), remainder, right), literal(0))
        excess = self.arithmetic(ast.BitAnd(), signs_differ, self.code.flag(self.code.truth(remainder)))
        if isinstance(op, ast.FloorDiv):
            return self.arithmetic(ast.Sub(), quotient, excess)
        return self.arithmetic(ast.Add(), remainder, self.arithmetic(ast.Mult(), excess, right))

    def _negated(self, value: Value) -> Value:
        return self.arithmetic(ast.Sub(), literal(-0.0 if value.type is float else 0), value)

    def _select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        chosen = self.code.emit(f"select i1 {self.code.truth(condition)}, {if_true}, {if_false}")
        return Value(chosen, if_true.type)

    def _all(self, nodes: list[ast.expr]) -> Value:
        return self.value(ast.BoolOp(ast.And(), nodes)) if nodes else literal(1)

    def _any(self, nodes: list[ast.expr]) -> Value:
        return self.value(ast.BoolOp(ast.Or(), nodes)) if nodes else literal(0)

    def _choice(self, test: ast.expr, *branches: Callable[[], Value]) -> Value:
        """Evaluates only one of the two branches."""
        code, result = self.code, None
        *labels, done = (code.new_label() for _ in range(3))
        code.branch(self.value(test), *labels)
        for label, evaluate in zip(labels, branches, strict=True):
            code.start(label)
            value = evaluate()
            result = result or code.variable(value.type)
            code.store(result, value)
            code.leave(f"br label %{done}")
        code.enter(done)
        assert result
        return code.load(result)

    def _call(self, callee: ast.expr, arguments: list[ast.expr]) -> Value:
        if isinstance(callee, ast.Call):
            prototype, address = callee.args
            assert self.constant(callee.func) is intrinsics.function_at
            pointer = self.code.pointer(self.value(address))
            return self.code.call(pointer, self.constant(prototype), list(map(self.value, arguments)))
        function = self.constant(callee)
        if is_struct(function) or typing.get_origin(function) is Pointer:
            require_type(address_value := self.value(*arguments), int)
            return Value(address_value.text, function)
        if function.__module__ == intrinsics.__name__:
            return self._intrinsic(function, arguments)
        values = list(map(self.value, arguments))
        if function.__module__ == builtins.__name__:
            return self._builtin(function, values)
        return self.code.call(self.module.function(function), function, values)

    def _builtin(self, function: Any, values: list[Value]) -> Value:
        match function, values:
            case builtins.min | builtins.max, [a, b]:
                return self._select(self.compare(ast.Lt() if function is min else ast.Gt(), b, a), b, a)
            case builtins.abs, [a]:
                return self._builtin(max, [a, self._negated(a)])
            case builtins.float, [a] if a.type is int:
                return Value(self.code.emit(f"sitofp {a} to double"), float)
            case builtins.int, [a] if a.type is float:
                return Value(self.code.emit(f"fptosi {a} to i64"), int)
        raise TypeError(f"native code cannot call {function.__name__} in this way")

    def _intrinsic(self, function: Any, arguments: list[ast.expr]) -> Value:
        code = self.code
        match function, arguments:
            case intrinsics.address_of, [target] if self.is_constant(target):
                return code.address(self.module.function(self.constant(target)))
            case intrinsics.address_of, [target]:
                return code.address(self.location(target).pointer)
            case intrinsics.static, [struct]:
                return code.address(self.module.static(self.constant(struct)), self.constant(struct))
            case intrinsics.on_stack, [element, count]:
                stored, length = self.constant(element), self.value(count)
                block = f"[{size_of(stored)} x i8], {length}, align 64"
                pointer = code.allocate(block) if self.is_constant(count) else code.emit(f"alloca {block}")
                return code.address(pointer, _pointer_to(stored))
            case intrinsics.atomic_add, [target, amount]:
                operands = f"ptr {self.location(target).pointer}, {self.value(amount)}"
                return Value(code.emit(f"atomicrmw add {operands} acq_rel"), int)
            case intrinsics.compare_and_swap, [target, expected, desired]:
                operands = (
                    f"ptr {self.location(target).pointer}, {self.value(expected)}, {self.value(desired)}"
                )
                outcome = code.emit(f"cmpxchg {operands} acq_rel monotonic")
                return code.flag(code.emit(f"extractvalue {{ i64, i1 }} {outcome}, 1"))
            case intrinsics.float_bits, [number]:
                return Value(code.emit(f"bitcast {self.value(number)} to i64"), int)
            case intrinsics.float32_bits, [number]:
                single = code.emit(f"fptrunc {self.value(number)} to float")
                return Value(code.emit(f"zext i32 {code.emit(f'bitcast float {single} to i32')} to i64"), int)
            case intrinsics.float_from_bits, [bits]:
                return Value(code.emit(f"bitcast {self.value(bits)} to double"), float)
        raise TypeError(f"native code cannot call {function.__name__} in this way")


def _pointer_to(element: Any) -> Any:
    return Pointer[element]
