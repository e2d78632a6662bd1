"""Finds loads and stores that lack a mask, where the kernel itself gives evidence that they need one.

Either it compares the access's indices with a size somewhere. Or it has no mask or guard at all, though the
indices span a tile, and it steps by that tile from program to program or leaves a parameter unused.
"""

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
    tile_sizes = dict(_tile_sizes(source, nodes))
    steps = set() if masks or has_guard else set(_steps(source, values, nodes))

    for access, mask in accesses.items():
        # A branch may have established that the whole block is inside.
        if mask or source.conditions(access):
            continue
        terms = values[argument(access, 0, "pointer")].terms
        function = ast.unparse(access.func)
        if comparisons := sorted(bounded[term] for term in terms if term in bounded):
            yield access, f"`{function}` has no mask, though the kernel tests `{comparisons[0]}`"
        elif not (masks or has_guard) and (sizes := [tile_sizes[t] for t in terms if t in tile_sizes]):
            size = min(sizes)
            is_stepped = any((term, size) in steps for term in terms)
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


def _tile_sizes(source: Source, nodes: list[ast.AST]) -> Iterator[tuple[ast.AST, str]]:
    """A size called BLOCK or TILE is a choice of the author's; one called HEAD_DIM is the data's own."""
    aranges = (n for n in nodes if isinstance(n, ast.Call) and language_name(source, n) == "arange")
    for arange in aranges:
        if (end := argument(arange, 1, "end")) and _TILE_SIZE.search(size := ast.unparse(end)):
            yield arange, size


def _steps(source: Source, values: Values, nodes: list[ast.AST]) -> Iterator[tuple[ast.AST, str]]:
    """The program id and the size in each `program id * size`."""
    for node in nodes:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and values[node].kind is Kind.TENSOR:
            for term in values[node].terms:
                if language_name(source, term) == "program_id":
                    yield from ((term, ast.unparse(factor)) for factor in (node.left, node.right))
