import ast
import graphlib
from pathlib import Path

import pytest

import gems

PACKAGE = Path(gems.__file__).parent
# Each may import those before it.
LAYERS = """
    runtime compiler interop.torch_internals interop.triton_builtins meta language interop.triton_backend
    backends plan templates dispatch ops fused quant graph patching debug cuda_on_cpu tools
""".split()

pytestmark = pytest.mark.quick


def module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def imported_names(path):
    """Relative to `gems`, those inside functions too."""
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) - node.level + 1]] if node.level else []
            names = [
                [*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names
            ]
        else:
            names = [alias.name.split(".") for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (".".join(name[1:]) for name in names if name[0] == "gems")


@pytest.fixture(scope="module")
def imports():
    """For each module, the modules that it imports."""
    paths = {module_name(path): path for path in PACKAGE.rglob("*.py")}
    return {
        module: {name if name in paths else name.rpartition(".")[0] for name in imported_names(path)}
        for module, path in paths.items()
    }


def is_in(module, layer):
    return f"{module}.".startswith(f"{layer}.")


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(imports, layer):
    # A vendor's overrides are the exception: they are ops.
    modules = [module for module in imports if is_in(module, layer) and ".overrides" not in module]
    above = LAYERS[LAYERS.index(layer) + 1 :]
    assert modules
    assert [
        (module, name) for module in modules for name in imports[module] if any(is_in(name, a) for a in above)
    ] == []


def test_every_package_has_a_layer():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert packages == {layer.partition(".")[0] for layer in LAYERS}


def test_no_modules_import_each_other(imports):
    graphlib.TopologicalSorter(imports).prepare()  # Raises with the cycle.
