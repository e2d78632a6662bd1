import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch  # noqa: F401  It loads OpenMP.

ROOT = Path(__file__).parents[2]
PROGRAMS = ["-m", "tests.robustness.programs"]


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | environment,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        errors = process.communicate(timeout=600)[1]
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return errors


@pytest.mark.parametrize("program", ["loaders", "interrupted", "import_changes_nothing"])
def test_program(program):
    finish(start(*PROGRAMS, program))


def test_distributed_training_matches_one_process():
    torchrun = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    options = ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    finish(start(*torchrun, *options, *PROGRAMS, "distributed", GLOO_SOCKET_IFNAME="lo"))


def test_eight_processes_on_one_cold_cache(tmp_path):
    processes = [start(*PROGRAMS, "served_product", GEMS_CACHE_DIR=str(tmp_path)) for _ in range(8)]
    for process in processes:
        assert "gems" not in finish(process)
    assert not list(tmp_path.rglob("*.partial"))


def test_kernels_run_on_a_preloaded_openmp_runtime(tmp_path):
    loaded = re.search(r"/\S+/libgomp\S*", Path("/proc/self/maps").read_text())
    if not loaded:
        pytest.skip("this torch does not use GNU's OpenMP")
    # The loader would take a library with the same SONAME for torch's own.
    (tmp_path / "libcopy.so").write_bytes(Path(loaded[0]).read_bytes().replace(b"libgomp", b"libcopy"))
    finish(start(*PROGRAMS, "preloaded_openmp", LD_PRELOAD=str(tmp_path / "libcopy.so")))
