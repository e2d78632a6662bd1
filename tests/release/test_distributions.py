"""Builds the sdist, and the wheel from it as pip would, and runs that wheel away from the checkout."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import gems

ROOT = Path(__file__).parents[2]
PROGRAM = """
import os, shutil, torch, gems

assert gems.__file__.startswith(os.environ["PYTHONPATH"]), gems.__file__
assert not any(map(shutil.which, ["cc", "gcc", "clang", "ld"]))
x = torch.randn(70, 90)
expected = (x.cos() @ x.T).softmax(1)
with gems.use_gems(force=True, devices="cpu"), gems.record() as calls:
    actual = (x.cos() @ x.T).softmax(1)
torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
assert {"cos.default", "mm.default", "_softmax.default"} <= {*calls.handled} and not calls.fallbacks, calls
"""


def build(kind, source, output):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", output]
    subprocess.run(command, cwd=source, check=True)
    [archive] = output.iterdir()
    return archive


def package_files(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder) for path in paths}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("unpacked")
    with tarfile.open(build("sdist", ROOT, tmp_path_factory.mktemp("sdist"))) as archive:
        archive.extractall(unpacked, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    return unpacked / f"gems-{gems.__version__}"


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return build("wheel", sdist, tmp_path_factory.mktemp("wheel"))


def test_both_hold_every_file(sdist, wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    files = package_files(ROOT / "src" / "gems")
    assert {Path("py.typed"), Path("backends/cpu/defaults.toml"), Path("tools/lint/rules.toml")} <= files
    assert package_files(sdist / "src" / "gems") == package_files(tmp_path / "gems") == files
    assert {path.name for path in tmp_path.iterdir()} == {"gems", f"{sdist.name}.dist-info"}
    assert (sdist / "examples" / "train.py").exists()


def test_installed_wheel_runs_without_a_c_compiler(wheel, tmp_path):
    site = tmp_path / "site"
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", site, wheel], check=True)
    environment = {"PATH": str(site / "bin"), "PYTHONPATH": str(site), "HOME": str(tmp_path)}
    environment["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run(sys.executable, "-c", PROGRAM)
    assert list((tmp_path / ".cache" / "gems" / "kernels").iterdir())
    assert "tl.program_id" in run("gems", "explain", "--mistakes")
