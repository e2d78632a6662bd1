"""`gems run --cuda-on-cpu`, each time in a process of its own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gems import cuda_on_cpu
from gems.tools.cli import main

ROOT = Path(__file__).parents[2]
NOTICE = "Timings are not a GPU's"

FAMILY = """
import multiprocessing, subprocess, sys
import torch

def on_device():
    return torch.ones(2, device="cuda").is_cuda

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(on_device), flush=True)
    for child in sys.argv[1:]:
        subprocess.run([sys.executable, "-c", child], check=True)
"""


def environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | variables


def run(*words, folder=ROOT, **variables):
    command = [sys.executable, "-m", "gems", "run", "--cuda-on-cpu", *map(str, words)]
    return subprocess.run(command, cwd=folder, env=environment(**variables), capture_output=True, text=True)


def test_the_imitated_suite(mode):
    done = run(
        "-m", "pytest", "-qrfs", "-p", "no:cacheprovider", "--mode", mode, "tests/cuda_on_cpu/imitated"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr.count(NOTICE) == 1
    if skipped := re.findall(r"^SKIPPED.*", done.stdout, re.MULTILINE):
        pytest.skip(f"the rest passed: {skipped}")


def test_children_join_in_once_they_import_torch_or_triton(tmp_path, mode):
    (tmp_path / "family.py").write_text(FAMILY)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("OWNER = 'the user'")
    children = {
        "import sitecustomize, sys; print(sitecustomize.OWNER, 'gems' in sys.modules)": "the user False"
    }
    if mode == "full":
        ask = "import triton; print(triton.runtime.driver.active.get_active_torch_device())"
        children |= {f"import {first}; {ask}": "cuda:0" for first in ("triton", "gems.ops", "torch.nn")}
    paths = os.pathsep.join([str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = run(tmp_path / "family.py", *children, PYTHONPATH=paths)
    assert done.stdout.splitlines() == ["True", *children.values()], done.stderr
    assert done.stderr.count(NOTICE) == 1


@pytest.mark.full
def test_a_library_can_be_kept_on_its_cpu_path(tmp_path):
    report = "import torch\nprint(torch.cuda.is_available(), torch.ones(1, device='cuda').device)\n"
    (tmp_path / "native.py").write_text(report)
    (tmp_path / "native_too.py").write_text(f"import native\n{report}")
    done = run("-m", "native_too", folder=tmp_path, GEMS_HIDE_CUDA_FROM="other, native")
    assert done.stdout == "False cpu\nTrue cuda:0\n", done.stderr


def test_what_it_does_not_combine_with(capsys, monkeypatch):
    assert main(["run", "--cuda-on-cpu", "--compare", __file__]) == 2
    monkeypatch.setenv("GEMS_TRITON_HOOKS", "0")
    assert main(["run", "--cuda-on-cpu", __file__]) == 2
    assert re.search(r"--compare takes no.*\n.*GEMS_TRITON_HOOKS is 0", capsys.readouterr().err)
    assert cuda_on_cpu.VARIABLE not in os.environ


def run_ci(project, *words):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = ["sh", project / "ci.sh", *words]
    return subprocess.run(command, env=environment(PATH=path), capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "examples/kernel_project", tmp_path / "project")


def test_the_example_projects_ci_passes(project, mode):
    done = run_ci(project, *([] if mode == "full" else ["-k", "not bfloat16"]))
    assert done.returncode == 0 and " passed" in done.stdout and "skipped" not in done.stdout, (
        done.stdout + done.stderr
    )


@pytest.mark.full
def test_the_example_projects_ci_finds_a_load_past_the_end(project):
    source = project / "gated_norm.py"
    source.write_text(
        source.read_text().replace("weight_ptr + columns, mask,", "weight_ptr + columns, columns <= width,")
    )
    done = run_ci(project, "-x")
    assert done.returncode == 1 and re.search(r"KernelBoundsError: .*gated_norm.py.*offset 100", done.stdout)
