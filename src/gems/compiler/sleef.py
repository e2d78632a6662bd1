"""Finds SLEEF's vector maths: in torch's library, else on the system, else not at all."""

import ctypes.util
import warnings
from dataclasses import dataclass
from functools import cache

from ..runtime import libraries
from ..runtime.target import Target

_ONE_ULP = """
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    exp exp2 exp10 expm1 log log2 log10 log1p pow cbrt erf tgamma lgamma
""".split()
_SUFFIXES = {**dict.fromkeys(_ONE_ULP, "_u10"), "erfc": "_u15", "hypot": "_u05", "nextafter": ""}
# SLEEF gives up early on large arguments to these, in fp32 and in fp64; libm covers the rest.
_LIMITS = {
    **dict.fromkeys(("sinh", "cosh"), (88.0, 709.0)),
    **dict.fromkeys(("asinh", "acosh"), (1e19, 1e154)),
    "log1p": (1e38, 1e307),
    "lgamma": (4e36, 2e305),
    "tgamma": (30.0, 160.0),  # It loses the sign of a result that underflows.
}


@dataclass(frozen=True)
class Source:
    name: str
    library: libraries.Library | None


@cache
def source() -> Source:
    for name, locate in (
        ("torch", libraries.torch_library_path),
        ("system", lambda: ctypes.util.find_library("sleef")),
    ):
        library = libraries.load(path) if (path := locate()) else None
        if library and any(library.address(f"Sleef_sinf{lanes}_u10") for lanes in (4, 8)):
            return Source(name, library)
    warnings.warn("gems found no SLEEF, so maths functions use libm, one element at a time", stacklevel=2)
    return Source("libm", None)


def vector_symbol(function: str, bits: int, lanes: int, target: Target) -> str | None:
    """SLEEF's name for a function on one vector; None where libm has to serve.

    A name without an instruction set takes and returns its vectors in registers, as C does. At 16 and
    32 bytes on x86 it picks the best code for this CPU; at 64 bytes it is AVX-512F's, and on ARM AdvSIMD's.
    """
    library = source().library
    if library is None or function not in _SUFFIXES or target.is_foreign:
        return None
    symbol = f"Sleef_{function}{'f' if bits == 32 else 'd'}{lanes}{_SUFFIXES[function]}"
    return symbol if library.address(symbol) else None


def vector_symbols(target: Target) -> list[str | None]:
    """All that kernels may call. Builds of torch differ: the x86 wheels export none for 16-byte vectors."""
    sizes = [(bits, 8 * target.vector_bytes // bits) for bits in (32, 64)]
    return [vector_symbol(function, bits, lanes, target) for function in _SUFFIXES for bits, lanes in sizes]


def limit(function: str, bits: int) -> float | None:
    """The largest magnitude for which SLEEF's function is right, if not for all."""
    return _LIMITS[function][bits == 64] if function in _LIMITS else None
