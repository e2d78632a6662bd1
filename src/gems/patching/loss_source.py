"""Reads a language model's `forward`, to see whether it can run on a stand-in, and without its logits."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from types import FunctionType

from .proofs import Unproven


def tree_of(forward: FunctionType) -> ast.FunctionDef:
    try:
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(forward))).body
    except (OSError, SyntaxError) as error:
        raise Unproven("the source of its forward cannot be read") from error
    assert isinstance(tree, ast.FunctionDef)
    return tree


def _uses(tree: ast.AST, name: str) -> Iterator[tuple[ast.AST, ast.AST]]:
    """The parent and the grandparent of each place that reads a variable."""
    for grandparent in ast.walk(tree):
        for parent in ast.iter_child_nodes(grandparent):
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load):
                    yield parent, grandparent


def check_uses_of_self(tree: ast.FunctionDef) -> None:
    """A stand-in can only hand out the model's attributes."""
    uses = [parent for parent, _ in _uses(tree, "self")]
    if "self.loss_function" not in map(ast.unparse, uses):
        raise Unproven("its forward does not call loss_function")
    only_reads = all(isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Load) for each in uses)
    if not only_reads or any(_uses(tree, "super")):
        raise Unproven("its forward does more with the model than read its attributes")


def only_scales_logits(tree: ast.FunctionDef) -> bool:
    """Whether `lm_head`'s result only meets what `DeferredLogits` takes, the loss and the model's output."""
    heads = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr == "lm_head"]
    calls = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and node.value.func in heads
    ]
    if len(heads) != 1 or len(calls) != 1 or not isinstance(variable := calls[0].targets[0], ast.Name):
        return False
    return all(_is_known_use(variable.id, *use) for use in _uses(tree, variable.id))


def _is_known_use(name: str, parent: ast.AST, grandparent: ast.AST) -> bool:
    match parent, grandparent:
        case ast.Call(func=callee), _ if ast.unparse(callee) == "self.loss_function":
            return True
        case ast.keyword(arg="logits"), ast.Call(func=callee):
            return ast.unparse(callee) == "self.loss_function" or "Output" in ast.unparse(callee)
        case ast.Tuple(elts=[_]), ast.BinOp(op=ast.Add()):  # The output, if `return_dict` is false.
            return True
        case _, ast.Assign(targets=[ast.Name(id=target)]) if target == name:
            is_product = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Mult | ast.Div)
            is_scaled = is_product and ast.unparse(parent).startswith((f"{name} * self.", f"{name} / self."))
            return is_scaled or ast.unparse(parent) == f"torch.tanh({name})"
    return False
