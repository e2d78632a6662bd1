"""Whether the native entry may be used. It relies on libtorch's layouts, so each build of torch is tried out.

The trial runs in a child process, which a mismatch may crash, and the verdict is kept in the kernel cache.
"""

import hashlib
import os
import platform
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import torch

from ...backends.backend import Backend
from ...environment import is_switched_on
from ...plan.builder import launcher_of
from ...runtime import cache as disk
from ...runtime import libraries
from ...runtime.interruptions import reraise_if_foreign

TRIAL = [sys.executable, "-P", "-m", f"{__package__}.trial"]
_SOURCES = (
    "interop/libtorch.py",
    "runtime/arena.py",
    "runtime/native/*.py",
    "plan/native/*.py",
    "dispatch/native/*.py",
)
# The trial takes a few. This is only against one that hangs.
_SECONDS = 300
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


class _Inconclusive(Exception):
    """The trial could not be held, so another process may try again."""


def why_not_native(backend: Backend) -> str | None:
    """None if the backend's ops get the native entry."""
    if not is_switched_on("GEMS_NATIVE", default=True):
        return "GEMS_NATIVE is 0"
    if not launcher_of(backend).makes_packed_calls:
        return "this vendor's kernels are launched through Triton"
    return _verdict(backend.device_type)


@cache
def _verdict(device_type: str) -> str | None:
    try:
        return (
            disk.fetch(f"{_build()} {device_type}", lambda: _hold_trial(device_type).encode()).decode()
            or None
        )
    except _Inconclusive as error:
        return f"its trial could not be held: {error}"


def _build() -> str:
    """Identifies what the trial proves something about."""
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    library = Path(libraries.torch_library_path())
    size = library.stat().st_size if library.exists() else 0
    versions = torch.__version__, torch.version.git_version, platform.python_version(), platform.machine()
    return f"native entry {versions} {size} {digest.hexdigest()}"


def _hold_trial(device_type: str) -> str:
    """Why it failed; empty if it passed."""
    if getattr(sys, "frozen", False):  # `sys.executable` is then the user's own application.
        raise _Inconclusive("this is a frozen application")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        trial = subprocess.run(
            [*TRIAL, device_type], env=environment, stdin=subprocess.DEVNULL, capture_output=True,
            text=True, errors="replace", timeout=_SECONDS,
        )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired) as error:
        reraise_if_foreign(error)
        raise _Inconclusive(error) from None
    output = trial.stdout.split()
    if not trial.returncode and "passed" in output:
        return ""
    if -trial.returncode in _CRASHES:
        problem = f"it crashed with {signal.Signals(-trial.returncode).name}"
    else:
        problem = (trial.stderr.strip().splitlines() or [f"exit status {trial.returncode}"])[-1]
    if "started" not in output or not (trial.returncode == 1 or -trial.returncode in _CRASHES):
        raise _Inconclusive(problem)
    return f"its trial failed on torch {torch.__version__}: {problem}"
