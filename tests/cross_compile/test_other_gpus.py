"""NVIDIA's other architectures get binaries that fit. CI compiles only a sample for them."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.full
@pytest.mark.parametrize("calls", ["every-op", "tile-rows"])
@pytest.mark.parametrize("gpu", ["sm_75", "sm_80", "sm_89", "sm_100"])
def test_every_kernel_compiles_within_shared_memory(gpu, calls):
    command = [sys.executable, "-m", __package__, gpu, "--calls", calls]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
