"""Importing this refuses, in one sentence, a platform or a version that gems cannot run on.

It comes before the rest of gems, imports neither torch nor llvmlite, and must parse on old Pythons.
"""

import importlib.util
import platform
import re

MACHINES = ("x86_64", "aarch64")
OLDEST = {"Python": (3, 11), "torch": (2, 11), "triton": (3, 6), "llvmlite": (0, 45)}


def _installed_version(name: str) -> str:
    """Empty if the package does not tell, as a source tree may not."""
    if name == "Python":
        return platform.python_version()
    if importlib.util.find_spec(name) is None:
        raise ImportError(f"gems needs {name}, which is not installed")
    if name == "triton":  # Vendors' forks are distributed under other names.
        return getattr(importlib.import_module(name), "__version__", "")
    from importlib import metadata

    try:
        return metadata.version(name) or ""
    except metadata.PackageNotFoundError:
        return ""


def check() -> None:
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in MACHINES:
        raise ImportError(f"gems needs Linux on {' or '.join(MACHINES)}, but this is {system} on {machine}")
    for name, (major, minor) in OLDEST.items():
        version = _installed_version(name)
        numbers = re.match(r"(\d+)\.(\d+)", version)
        if numbers and (int(numbers[1]), int(numbers[2])) < (major, minor):
            raise ImportError(f"gems needs {name} {major}.{minor} or later, but this is {name} {version}")


check()
