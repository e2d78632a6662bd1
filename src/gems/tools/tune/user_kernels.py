"""Gives a user's kernel a tile table, so that it is tuned and looked up as gems' own are."""

import hashlib
import os
from typing import Any

import torch
from triton.runtime.jit import JITFunction

from ...backends import tiles
from ...backends.selection import backend_for
from ...backends.tuned import is_tunable

_PREFIXES = ("BLOCK", "TILE", "GROUP", "num_warps", "num_stages")
_TRITON_DEFAULTS = {"num_warps": 4, "num_stages": 3}


def tunable(kernel: JITFunction) -> JITFunction:
    """Goes above `@triton.jit`. A launch then uses the stored tiles for its shapes, if there are any.

    The tiles are the keyword arguments named BLOCK*, TILE*, GROUP*, `num_warps` and `num_stages`.
    A grid that depends on them must be a function of the arguments.
    """
    if "run" in vars(kernel):
        return kernel
    table = f"{os.path.basename(kernel.fn.__code__.co_filename)}:{kernel.fn.__name__}"
    source = hashlib.sha256(kernel.src.encode()).hexdigest()[:12]  # An edit retires the entries.

    def run(*arguments: Any, **named: Any) -> Any:
        # Looked up for each launch, because `debug.show_launches` replaces the method for a while.
        return type(kernel).run(kernel, *arguments, **named)

    def run_tuned(*arguments: Any, **named: Any) -> Any:
        given = dict(zip(kernel.arg_names, arguments, strict=False)) | named
        tensors = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
        if not tensors:
            return run(*arguments, **named)
        first = next(iter(tensors.values()))
        backend = backend_for(first.device)
        facts: dict[str, int | str] = {"source": source, "dtype": str(first.dtype)}
        facts |= {f"{name}[{dim}]": size for name, x in tensors.items() for dim, size in enumerate(x.shape)}
        chosen = {} if backend.is_cpu else dict(_TRITON_DEFAULTS)
        chosen |= {
            name: value for name, value in named.items() if name.startswith(_PREFIXES) and is_tunable(value)
        }
        for adjust in tiles.adjusters:
            chosen = adjust(backend, table, facts, chosen)
        return run(*arguments, **named | chosen)

    kernel.run = run_tuned
    return kernel
