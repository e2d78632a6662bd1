"""Digests of gems' own source files, for the keys of compiled code."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

_HELPERS_OF_KERNELS = ("language", "interop/triton_builtins", "interop/triton_backend")
# The ways to declare plain Python that a kernel may call.
_DECLARATIONS = (b"core.builtin", b"@builtin", b"core.extern", b"constexpr_function", b"_aggregate")


def digest_of(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


def front_end_files() -> list[Path]:
    """Those with plain Python that runs while Triton turns a kernel into IR."""
    helpers = {path for package in _HELPERS_OF_KERNELS for path in (PACKAGE / package).rglob("*.py")}
    return [path for path in PACKAGE.rglob("*.py") if path in helpers or _has_code_for_kernels(path)]


def _has_code_for_kernels(path: Path) -> bool:
    """Kernels also build named tuples, whose order of fields goes into their code."""
    source, has_kernels = (
        path.read_bytes(),
        path.relative_to(PACKAGE).parts[0] in ("templates", "ops", "fused"),
    )
    return any(each in source for each in _DECLARATIONS) or (has_kernels and b"NamedTuple" in source)


@cache
def front_end_digest() -> str:
    """Triton's key for a kernel covers the `jit` functions that it calls, and leaves out such code."""
    return digest_of(front_end_files())
