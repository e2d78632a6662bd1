"""A Python file as the checks see it: its kernels, and what its names refer to."""

import ast
import builtins
import contextlib
import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from functools import cached_property

from ... import userfiles

MAX_BYTES = 2 * 2**20
# A pasted kernel often comes without its imports.
USUAL_IMPORTS = {"tl": "triton.language", "triton": "triton", "torch": "torch", "np": "numpy"}
SOME_VALUE = "_"

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def read_python(path: userfiles.StrPath) -> str:
    """Like any user's file, except that Python source may declare its own encoding."""
    data = userfiles.read_bytes(path, max_bytes=MAX_BYTES)
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        data = data.decode(encoding).encode()
    except (SyntaxError, UnicodeError, LookupError):
        pass  # `decode` reads UTF-16, and says what is wrong with the rest.
    return userfiles.decode(data, path)


class Source:
    def __init__(self, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text)
        self.text = text
        self.nodes = list(ast.walk(self.tree))
        self.parent = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self._scopes: dict[ast.AST, dict[str, str]] = {}
        self._definitions: dict[tuple[ast.AST | None, str], list[ast.AST]] = {}
        for node in self.nodes:
            for name, meaning in _bindings(node):
                owner = next(self._scopes_around(node))
                self._definitions.setdefault((owner, name), []).append(node)
                scope = self._scopes.setdefault(owner, {})
                if scope.get(name, SOME_VALUE) == SOME_VALUE:
                    scope[name] = meaning
        self._matched_tests: dict[tuple[ast.expr, str], bool] = {}
        self.kernels = [n for n in self.nodes if isinstance(n, ast.FunctionDef) and self._is_kernel(n)]
        self.kernel_nodes = {n for kernel in self.kernels for part in kernel.body for n in ast.walk(part)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def binding(self, name: ast.Name) -> str | None:
        """What an import bound the name to, SOME_VALUE if something else did, or None if nothing did."""
        scopes = (self._scopes.get(scope, {}) for scope in self._scopes_around(name))
        return next((scope[name.id] for scope in scopes if name.id in scope), None)

    def is_global(self, name: ast.Name) -> bool:
        return self._scope_of(name) is self.tree

    def only_definition(self, name: ast.Name) -> ast.AST | None:
        """The node that binds the name, if its scope has just one."""
        definitions = self._definitions.get((self._scope_of(name), name.id), [])
        return definitions[0] if len(definitions) == 1 else None

    def is_defined(self, name: ast.Name) -> bool:
        has_star_import = "*" in self._scopes.get(self.tree, {})
        return has_star_import or name.id in vars(builtins) or self.binding(name) is not None

    def full_name(self, node: ast.AST) -> str:
        """`tl.load` is "triton.language.load"; `x.cuda`, an attribute of a value, is "_.cuda"."""
        attributes = []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        root = SOME_VALUE
        if isinstance(node, ast.Name):
            root = self.binding(node) or USUAL_IMPORTS.get(node.id, node.id)
        return ".".join([root, *reversed(attributes)])

    @cached_property
    def references(self) -> list[tuple[ast.AST, str]]:
        """Every imported name and every whole dotted name that is read, in full."""
        found: list[tuple[ast.AST, str]] = []
        for node in self.nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                found += [(alias, _imported(node, alias)) for alias in node.names]
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                is_whole = not isinstance(self.parent[node], ast.Attribute)
                found += [(node, self.full_name(node))] if is_whole else []
        return found

    @cached_property
    def code_lines(self) -> list[str]:
        """The lines without their comments."""
        lines = self.text.split("\n")
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(io.StringIO(self.text).readline):
                if token.type == tokenize.COMMENT:
                    line, column = token.start
                    lines[line - 1] = lines[line - 1][:column]
        return lines

    @cached_property
    def nodes_by_line(self) -> dict[int, list[ast.stmt | ast.expr | ast.keyword]]:
        """Those that reach each line, from the outside in."""
        found: dict[int, list[ast.stmt | ast.expr | ast.keyword]] = {}
        for node in self.nodes:
            if isinstance(node, ast.stmt | ast.expr | ast.keyword):
                for line in range(node.lineno, (node.end_lineno or 0) + 1):
                    found.setdefault(line, []).append(node)
        return found

    def launches(self, kernel: ast.FunctionDef) -> list[ast.Call]:
        return self._calls.get(f"{kernel.name}[]", [])

    def calls(self, kernel: ast.FunctionDef) -> list[ast.Call]:
        return self._calls.get(kernel.name, [])

    @cached_property
    def _calls(self) -> dict[str, list[ast.Call]]:
        calls: dict[str, list[ast.Call]] = {}
        for node in self.nodes:
            match node:
                case ast.Call(func=ast.Name(id=name)):
                    calls.setdefault(name, []).append(node)
                case ast.Call(func=ast.Subscript(value=ast.Name(id=name))):
                    calls.setdefault(f"{name}[]", []).append(node)
        return calls

    def conditions(self, node: ast.AST) -> list[ast.expr]:
        """The tests of the `if`s that a node is under, or part of."""
        return [above.test for above in self.ancestors(node) if isinstance(above, ast.If | ast.IfExp)]

    def has_condition(self, node: ast.AST, pattern: str) -> bool:
        """Whether a regular expression matches one of its `conditions`."""
        tests = self.conditions(node)
        for test in tests:
            if (test, pattern) not in self._matched_tests:
                self._matched_tests[test, pattern] = bool(re.search(pattern, ast.unparse(test)))
        return any(self._matched_tests[test, pattern] for test in tests)

    def is_tried(self, node: ast.AST) -> bool:
        return any(isinstance(above, ast.Try) and above.handlers for above in self.ancestors(node))

    def _scope_of(self, name: ast.Name) -> ast.AST | None:
        scopes = (scope for scope in self._scopes_around(name) if name.id in self._scopes.get(scope, {}))
        return next(scopes, None)

    def _scopes_around(self, node: ast.AST) -> Iterator[ast.AST]:
        return (above for above in self.ancestors(node) if isinstance(above, (*_FUNCTIONS, ast.Module)))

    def _is_kernel(self, function: ast.FunctionDef) -> bool:
        decorators = (d.func if isinstance(d, ast.Call) else d for d in function.decorator_list)
        return any(self.full_name(d) in ("triton.jit", "triton.runtime.jit.jit") for d in decorators)


def _imported(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    if isinstance(statement, ast.Import):
        return alias.name
    return f"{'.' * statement.level}{statement.module or ''}.{alias.name}"


def _bindings(node: ast.AST) -> Iterator[tuple[str, str]]:
    match node:
        case ast.Import() | ast.ImportFrom():
            for alias in node.names:
                if alias.asname or isinstance(node, ast.ImportFrom):
                    yield alias.asname or alias.name, _imported(node, alias)
                else:
                    package = alias.name.partition(".")[0]
                    yield package, package
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            yield name, SOME_VALUE
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, SOME_VALUE
