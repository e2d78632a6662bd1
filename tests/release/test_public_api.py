"""docs/api.md is a promise. Add to it freely; what it lists already must keep working."""

import argparse
import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import gems
from gems.tools.cli import COMMANDS
from gems.tools.lint.source import Source

from .api_page import RETURNED, ROOT, SECTIONS, entries, quoted, rows

FORMAT_VERSIONS = {
    "Tile tables": "gems.backends.tiles:VERSION",
    "Default rules": "gems.backends.defaults:VERSION",
    "Machine description": "gems.tools.info:VERSION",
    "Tuning table": "gems.backends.tuned:VERSION",
    "Lint rules": "gems.tools.lint.rules:VERSION",
    "Lint report": "gems.tools.lint.command:REPORT_VERSION",
    "Solved repairs": "gems.tools.repair.cases:VERSION",
    "Tensor dump": "gems.debug.printing:DUMP_VERSION",
    "Log of calls": "gems.dispatch.recording:LOG_VERSION",
    "Quantised model": "gems.quant.files:VERSION",
    "Benchmark results": "benchmarks.results:VERSION",
}

pytestmark = pytest.mark.quick


def parameters(function):
    """As in its source, without `self` and the annotations."""
    function = getattr(function, "fn", function)  # Of a Triton function.
    source = "if True:\n" * inspect.getsource(function).startswith(" ") + inspect.getsource(function)
    arguments = next(node.args for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub("^self(, )?", "", ast.unparse(arguments)).replace("'", '"')


def spelled(name, value):
    is_function = inspect.isfunction(getattr(value, "fn", value))
    return f"{name}({parameters(value)})" if is_function else name


@pytest.mark.parametrize("name", ["gems", "gems.fused", "gems.debug", "gems.plugin"])
def test_names_and_signatures(name):
    module = importlib.import_module(name)
    assert sorted(entries(name)) == sorted(spelled(each, getattr(module, each)) for each in module.__all__)


def test_members_of_returned_objects():
    for entry in entries("Returned objects"):
        owner, name = re.match(r"(\w+)\.(\w+)", entry).groups()
        kind = pkgutil.resolve_name(RETURNED[owner])
        if name not in getattr(kind, "__dataclass_fields__", ()):
            assert entry == f"{owner}.{spelled(name, getattr(kind, name))}"


def test_the_examples_use_only_what_is_public():
    public = {"gems.__version__"}
    for name in ("gems", "gems.fused", "gems.debug", "gems.plugin"):
        public |= {name, *(f"{name}.{each}" for each in importlib.import_module(name).__all__)}
    public |= {f"gems.libdevice.{name}" for name in vars(gems.libdevice)}
    sources = [Source(path.read_text()) for path in (ROOT / "examples").rglob("*.py")]
    used = {name for source in sources for _, name in source.references if name.split(".")[0] == "gems"}
    assert {"gems.enable", "gems.plugin.CPU"} <= used
    assert {name for name in used - public if not name.startswith("gems.plugin.CPU.")} == set()


def test_vendor_numbers():
    listed = {name: int(number) for name, number in re.findall(r"`([A-Z]+)=(\d+)`", SECTIONS["gems"])}
    assert listed == {vendor.name: vendor.value for vendor in gems.Vendor}


def test_fields_that_a_plug_in_sets():
    from gems import plugin

    for name, cell in re.findall(r"^\| `(Backend|Rule)` \| (.*)", SECTIONS["gems.plugin"], re.MULTILINE):
        fields = [field.name for field in dataclasses.fields(getattr(plugin, name))]
        assert quoted(cell) == fields[: len(quoted(cell))] != []


def test_libdevice_names():
    names = {name for name in vars(gems.libdevice) if not name.startswith(("_", "forwarded"))}
    assert {name for entry in entries("gems.libdevice") for name in entry.split()} == names


def test_commands_and_options():
    def options(module):
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(module).add_arguments(parser)
        return set(re.findall(r"--[\w-]+", parser.format_usage()))

    listed = {quoted(row[0])[0].split()[1]: set(quoted(row[1])) for row in rows("Command line")}
    assert listed == {name: options(module) for name, (module, _) in COMMANDS.items()}


def test_environment_variables():
    sources = "".join(path.read_text() for path in Path(gems.__file__).parent.rglob("*.py"))
    assert set(entries("Environment variables")) == set(re.findall(r"\bGEMS_[A-Z_]+", sources))


def test_format_versions():
    listed = {row[0]: int(row[1]) for row in rows("Stored formats")}
    assert listed == {name: pkgutil.resolve_name(place) for name, place in FORMAT_VERSIONS.items()}
