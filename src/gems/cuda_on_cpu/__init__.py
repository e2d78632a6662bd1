"""Makes "cuda" mean the CPU, so that code written for a GPU runs without one. Only on request.

A tensor that is asked for on "cuda" is an ordinary CPU tensor whose storage is marked (`placement`).
Users' code is told that it is on `cuda:0`; torch, Triton and gems are told the truth (`callers`).
`import gems` calls `activate` if the variable below is set, which is how child processes join in.
"""

import os
import sys
from functools import cache
from pathlib import Path

from ..interop.triton_backend.install import are_hooks_wanted
from ..userfiles import UserError

VARIABLE = "GEMS_CUDA_ON_CPU"
_STARTUP = str(Path(__file__).with_name("startup"))
_NOTICE = 'gems: "cuda" means the CPU in this process and its children. Timings are not a GPU\'s.'


@cache
def activate() -> None:
    """For the rest of the process."""
    if not are_hooks_wanted():
        raise UserError("imitating CUDA needs gems' hooks in Triton, but GEMS_TRITON_HOOKS is 0")
    from . import autocast, custom_ops, device, factories, generators, placement, products, streams, tensors

    for part in (device, streams, generators, tensors, factories, autocast, custom_ops, products, placement):
        part.install()
    # On a GPU, transformers would otherwise download binaries for it.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    _reach_children()


def _reach_children() -> None:
    os.environ[VARIABLE] = "1"
    paths = [*filter(None, [os.environ.get("PYTHONPATH")])]
    if not paths or _STARTUP not in paths[0].split(os.pathsep):  # Else a parent has done this.
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *paths])
        print(_NOTICE, file=sys.stderr)
