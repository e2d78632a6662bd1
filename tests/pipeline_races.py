"""Finds a race that Triton's software pipeliner leaves in kernels for sm_90.

A pipelined load fills a ring of buffers in shared memory. Tensor cores read a buffer in the background, so
the ring needs a spare one. Triton may leave that out if the loop also uses the tile outside of a `tl.dot`.
The next load then overwrites an operand in use, and results are wrong or right as the timing falls.
"""

import re
from dataclasses import dataclass

_RING = re.compile(r"(%\S+) = ttg\.local_alloc : \(\) -> !ttg\.memdesc<(\d+)x")
_VIEW = re.compile(r"(%\S+) = ttg\.memdesc_\w+ (%[\w#]+)")
_LOAD = re.compile(r"async_(?:tma_)?copy_global_to_local (.*?) :")
_BACKGROUND_DOT = re.compile(r"ttng\.warp_group_dot (%\S+), (%\S+),.*isAsync = true")
_WAIT = re.compile(r"ttng\.warp_group_dot_wait .*pendings = (\d+)")


@dataclass(eq=False)
class Ring:
    name: str
    free_buffers: int


def overwritten_operands(ttgir):
    """The rings that a load wraps around in while a product may still be reading them."""
    rings, running, overwritten = {}, [], []
    for line in ttgir.splitlines():
        if match := _RING.search(line):
            rings[match[1]] = Ring(match[1], int(match[2]))
        elif match := _VIEW.search(line):
            rings[match[1]] = rings.get(match[2])
        elif match := _BACKGROUND_DOT.search(line):
            running.append([rings.get(operand) for operand in match.groups()])
        elif match := _WAIT.search(line):
            running = running[max(len(running) - int(match[1]), 0) :]
        elif match := _LOAD.search(line):
            for ring in filter(None, map(rings.get, re.findall(r"%[\w#]+", match[1]))):
                ring.free_buffers -= 1
                if ring.free_buffers < 0 and any(ring in operands for operands in running):
                    overwritten.append(ring.name)
    return overwritten
