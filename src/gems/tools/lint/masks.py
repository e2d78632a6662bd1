"""Finds loads and stores that lack a mask, where the kernel itself gives evidence that they need one."""

import ast
import re
from collections.abc import Iterator

from .source import Source
from .values import Kind, Values, argument, language_name, parameters

_MASK_POSITION = {"load": 1, "store": 2} | {
    f"atomic_{op}": 2 for op in ("add", "max", "min", "and", "or", "xor", "xchg")
}
_TILE_SIZE = re.compile(r"(?i)block|tile|^\d+$")


def unmasked_accesses(
    source: Source, kernel: ast.FunctionDef, values: Values
) -> Iterator[tuple[ast.AST, str]]:
    nodes = list(ast.walk(kernel))
    accesses = {
        node: _mask(node, _MASK_POSITION[name])
        for node in nodes
        if isinstance(node, ast.Call) and (name := language_name(source, node)) in _MASK_POSITION
    }
    masks = [mask for mask in accesses.values() if mask]
    bounded = dict(_bounded_indices(source, values, masks, nodes))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    ignores_a_size = any(p.arg not in used and p.annotation is None for p in parameters(kernel))
    has_guard = any(isinstance(node, ast.Return | ast.Assert) for node in nodes)

    for access, mask in accesses.items():
        # A branch may have established that the whole block is inside.
        if mask or source.conditions(access):
            continue
        terms = values[argument(access, 0, "pointer")].terms
        function = ast.unparse(access.func)
        if comparisons := sorted(bounded[term] for term in terms if term in bounded):
            yield access, f"`{function}` has no mask, though the kernel tests `{comparisons[0]}`"
        elif not (masks or has_guard) and (size := _tile_size(source, terms)):
            is_stepped = any(_steps_by(source, values, node, size, terms) for node in nodes)
            if is_stepped or ignores_a_size:
                yield access, f"`{function}` has no mask, so it reaches all {size} elements of the last block"


def _mask(access: ast.Call, position: int) -> ast.expr | None:
    for keyword in access.keywords:
        if keyword.arg in (None, "boundary_check"):
            return keyword.value
    return argument(access, position, "mask")


def _bounded_indices(
    source: Source, values: Values, masks: list[ast.expr], nodes: list[ast.AST]
) -> Iterator[tuple[ast.AST, str]]:
    """The blocks of indices that some mask, used or forgotten, compares with a size."""
    read = {values[node].definition for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load)}
    in_masks = {values[node].definition for mask in masks for node in ast.walk(mask)}
    assigned = [
        node.value
        for node in nodes
        if isinstance(node, ast.Assign) and (node.targets[0] in in_masks or node.targets[0] not in read)
    ]
    for node in (node for mask in masks + assigned for node in ast.walk(mask)):
        match node:
            case ast.Compare(left=left, ops=[ast.Lt()], comparators=[size]):
                index = values[left]
                is_block = any(language_name(source, term) == "arange" for term in index.terms)
                if is_block and index.definition and isinstance(values[size].definition, ast.arg):
                    yield index.definition, ast.unparse(node)


def _tile_size(source: Source, terms: frozenset[ast.AST]) -> str | None:
    """A size called BLOCK or TILE is a choice of the author's; one called HEAD_DIM is the data's own."""
    aranges = (t for t in terms if isinstance(t, ast.Call) and language_name(source, t) == "arange")
    sizes = (ast.unparse(end) for arange in aranges if (end := argument(arange, 1, "end")))
    return min((size for size in sizes if _TILE_SIZE.search(size)), default=None)


def _steps_by(source: Source, values: Values, node: ast.AST, size: str, terms: frozenset[ast.AST]) -> bool:
    """Whether the node is `program id * size`, for a program id that is among the terms."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return False
    return (
        size in (ast.unparse(node.left), ast.unparse(node.right))
        and values[node].kind is Kind.TENSOR
        and any(language_name(source, term) == "program_id" for term in values[node].terms & terms)
    )
