"""The private interfaces of torch, Triton and llvmlite change without notice, so each has one home."""

import ast
import re
from pathlib import Path

import pytest

import gems

PACKAGE = Path(gems.__file__).parent
TORCH_HOME = "interop/torch_internals.py"
TRITON_HOMES = ("interop/", "backends/launching.py")
NAMED_TUPLE_METHODS = {"_asdict", "_replace", "_fields", "_make"}

pytestmark = pytest.mark.quick


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def private_uses(source):
    """Private imports, and private attributes that the source does not itself define."""
    tree = ast.parse(source)
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)} | NAMED_TUPLE_METHODS
    own |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls", "super()")}
    return [name for name in imports(tree) if re.search(r"\._[^_]", name)] + [
        ast.unparse(node) for node in attributes if re.match("_[^_]", node.attr) and node.attr not in own
    ]


@pytest.fixture(scope="module")
def sources():
    return {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}


def test_private_names_stay_at_home(sources):
    uses = [(file, use) for file, source in sources.items() for use in private_uses(source)]
    assert {(TORCH_HOME, "overload._schema"), (TORCH_HOME, "torch.utils._pytree")} < {*uses}
    assert [
        (file, use)
        for file, use in uses
        if file not in (TORCH_HOME, "interop/torch_compiler.py", "interop/torch_patching.py")
        and not use.startswith(("aten.", "torch.ops."))  # Some ops' names start with an underscore.
        and (use.startswith("torch.") or not file.startswith(TRITON_HOMES))
    ] == []


def test_one_module_compiles_with_llvmlite(sources):
    users = {
        file
        for file, source in sources.items()
        if "llvmlite" in source and any(name.startswith("llvmlite") for name in imports(ast.parse(source)))
    }
    assert users == {"runtime/llvm.py"}
