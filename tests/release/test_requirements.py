import ast
import os
import platform
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import triton

import gems
from gems import requirements

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.quick


def refusal():
    with pytest.raises(ImportError) as error:
        requirements.check()
    return str(error.value)


def pretend_installed(folder, name, version):
    (folder / f"{name}-{version}.dist-info").mkdir()
    (folder / f"{name}-{version}.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


@pytest.mark.parametrize("system, machine", [("Darwin", "arm64"), ("Windows", "AMD64"), ("Linux", "ppc64le")])
def test_other_platforms(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert refusal() == f"gems needs Linux on x86_64 or aarch64, but this is {system} on {machine}"


def test_old_python(monkeypatch):
    monkeypatch.setattr(platform, "python_version", lambda: "3.9.18")
    assert refusal() == "gems needs Python 3.11 or later, but this is Python 3.9.18"
    for module in (gems, requirements):
        ast.parse(Path(module.__file__).read_text(), feature_version=(3, 7))


def test_old_or_missing_triton(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.5.1")
    assert refusal() == "gems needs triton 3.6 or later, but this is triton 3.5.1"
    monkeypatch.setitem(sys.modules, "triton", None)
    assert refusal() == "gems needs triton, which is not installed"


@pytest.mark.parametrize("name, version", [("torch", "2.9.1+cpu"), ("llvmlite", "0.44.0")])
def test_old_package_stops_the_import(tmp_path, name, version):
    pretend_installed(tmp_path, name, version)
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT / 'src'}"}
    errors = subprocess.run(
        [sys.executable, "-c", "import gems"], env=environment, capture_output=True
    ).stderr
    assert errors.count(b"Traceback") == 1
    assert errors.decode().endswith(f" or later, but this is {name} {version}\n")


@pytest.mark.parametrize("version", ["2.11.0a0+git1234", "2.100.0.dev20270101", "3.0.0", "unknown"])
def test_nightly_and_newer_versions_pass(monkeypatch, tmp_path, version):
    pretend_installed(tmp_path, "torch", version)
    monkeypatch.syspath_prepend(tmp_path)
    assert requirements._installed_version("torch") == version
    requirements.check()


def test_the_check_loads_neither_torch_nor_llvm():
    program = "import sys, gems; sys.exit(sorted({'torch', 'llvmlite'} & {*sys.modules}) or 0)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_pip_is_told_the_same():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {f"Python{project['requires-python']}", *project["dependencies"]}
    assert {f"{name}>={major}.{minor}" for name, (major, minor) in requirements.OLDEST.items()} <= declared
