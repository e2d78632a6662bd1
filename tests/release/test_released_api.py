"""All that a release accepted is still accepted. Additions are allowed."""

import hashlib
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
from inspect import Parameter

import pytest
import torch

import gems

from .api_page import RETURNED, entries, sections_of
from .command_line import arguments_of

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Stands for a default that the page gives by a private name.
SOME_DEFAULT = object()


class _Names(dict):
    def __missing__(self, name):
        return torch if name == "torch" else SOME_DEFAULT


def _signature_in(entry):
    """Of `name(a, *, b=1)`, as the API page spells a function."""
    parameters = entry.partition("(")[2].removesuffix(")")
    return inspect.signature(eval(f"lambda {parameters}: None", {}, _Names()))


def breaks(old, new):
    """The ways in which a call that fitted the old signature fails, or means something else, with the new."""
    found = []
    for position, before in enumerate(old.parameters.values()):
        now = new.parameters.get(before.name)
        if now is None:
            found.append(f"{before.name} is gone")
        elif now.kind != before.kind:
            found.append(f"{before.name} is of another kind")
        elif before.kind in POSITIONAL and list(new.parameters).index(before.name) != position:
            found.append(f"{before.name} has moved")
        elif not _keeps_default(before.default, now.default):
            found.append(f"{before.name} has another default")
    takes_any_number = any(each.kind == Parameter.VAR_POSITIONAL for each in old.parameters.values())
    for added in (each for name, each in new.parameters.items() if name not in old.parameters):
        if added.default is Parameter.empty and added.kind not in VARIADIC:
            found.append(f"{added.name} is new and required")
        elif added.kind in POSITIONAL and takes_any_number:
            found.append(f"{added.name} takes the first of the variadic arguments")
    return found


def _keeps_default(before, now):
    if before is SOME_DEFAULT:
        return now is not Parameter.empty
    return before is Parameter.empty or before == now


def _signature_of(function):
    signature = inspect.signature(getattr(function, "fn", function))  # Of a Triton function.
    return signature.replace(
        parameters=[each for each in signature.parameters.values() if each.name != "self"]
    )


@pytest.fixture
def page(release):
    return sections_of((release / "api.md").read_text())


@pytest.mark.quick
@pytest.mark.parametrize(
    ("new", "problem"),
    [
        ("f(a, b=1, e=3, *, c=2, d=4)", None),
        ("f(a=0, b=1, *, c=2, **more)", None),
        ("f(a, b=1)", "c is gone"),
        ("f(a, *, b=1, c=2)", "b is of another kind"),
        ("f(a, e=3, b=1, *, c=2)", "b has moved"),
        ("f(a, b=5, *, c=2)", "b has another default"),
        ("f(a, b=1, *, c)", "c has another default"),
        ("f(a, b=1, *, c=2, d)", "d is new and required"),
    ],
)
def test_a_break_is_told_from_an_addition(new, problem):
    assert breaks(_signature_in("f(a, b=1, *, c=2)"), _signature_in(new)) == ([problem] if problem else [])


@pytest.mark.quick
def test_no_file_was_edited(release):
    files = (path for path in release.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    found = {
        f"./{path.relative_to(release)}": hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }
    del found["./SHA256SUMS"]
    pinned = (line.split() for line in (release / "SHA256SUMS").read_text().splitlines())
    assert found == {name: digest for digest, name in pinned}


@pytest.mark.quick
def test_names_and_signatures(release, page):
    for name, parameters in json.loads((release / "signatures.json").read_text()).items():
        module, _, member = name.rpartition(".")
        assert member in pkgutil.resolve_name(module).__all__
        value = getattr(pkgutil.resolve_name(module), member)
        [entry] = (each for each in entries(module, page) if each.partition("(")[0] == member)
        if "(" in entry:
            old = _signature_in(entry)
            assert [[each.name, each.kind.name] for each in old.parameters.values()] == parameters
            assert breaks(old, _signature_of(value)) == [], name


@pytest.mark.quick
def test_members_of_returned_objects(page):
    for entry in entries("Returned objects", page):
        owner, name = re.match(r"(\w+)\.(\w+)", entry).groups()
        kind = pkgutil.resolve_name(RETURNED[owner])
        assert hasattr(kind, name) or name in kind.__dataclass_fields__, entry
        if "(" in entry:
            assert breaks(_signature_in(entry), _signature_of(getattr(kind, name))) == [], entry


@pytest.mark.quick
def test_libdevice_names(page):
    names = {name for entry in entries("gems.libdevice", page) for name in entry.split()}
    assert "erf" in names and names <= set(vars(gems.libdevice))


@pytest.mark.quick
def test_commands(release):
    for command, before in json.loads((release / "commands.json").read_text()).items():
        now = arguments_of(command)
        assert before.keys() <= now.keys(), command
        assert not [name for name in now.keys() - before.keys() if now[name]["required"]], command
        for name, old in before.items():
            new, where = now[name], f"gems {command} {name}"
            for field in ("action", "type", "default"):
                assert new[field] == old[field], where
            has_become_optional = old["required"] and (old["nargs"], new["nargs"]) == (None, "?")
            assert new["nargs"] == old["nargs"] or has_become_optional, where
            assert old["required"] or not new["required"], where
            assert not new["choices"] or (old["choices"] and set(old["choices"]) <= set(new["choices"])), (
                where
            )


@pytest.mark.quick
def test_environment_variables(page):
    """Today's page lists exactly those that the code reads. The programs show what they do."""
    assert set(entries("Environment variables", page)) <= set(entries("Environment variables"))


def test_programs(release, tmp_path):
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", tmp_path]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, release / "plugin"], check=True)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    programs = sorted(release.glob("programs/*.py"))
    assert programs
    for program in programs:
        subprocess.run([sys.executable, program], env=os.environ | {"PYTHONPATH": path}, check=True)
