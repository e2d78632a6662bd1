import ast
from pathlib import Path

import pytest

import gems

PACKAGE = Path(gems.__file__).parent
LAYERS = ["compiler", "backends", "kernel", "ops", "fused", "patching", "dispatch", "debug", "tools"]


def imported_layers(path):
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) - node.level + 1]] if node.level else []
            names = [
                [*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names
            ]
        else:
            names = [alias.name.split(".") for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name[1] for name in names if name[0] == "gems" and name[1:] and name[1] in LAYERS)


@pytest.mark.quick
@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    # A vendor's overrides are the exception: they are ops.
    paths = [path for path in (PACKAGE / layer).rglob("*.py") if "overrides" not in path.parts]
    above = LAYERS[LAYERS.index(layer) + 1 :]
    assert paths
    assert [(path.name, name) for path in paths for name in imported_layers(path) if name in above] == []
