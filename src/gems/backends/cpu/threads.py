"""Makes torch's OpenMP threads safe to fork from."""

import os
from functools import cache, partial

from ...compiler import libraries, sleef

_SOFT_PAUSE = 1  # omp_pause_soft


@cache
def stop_threads_before_forks() -> None:
    """A child would wait for ever for its parent's threads. The next parallel launch starts them again.

    torch hangs in that way too, but only on tensors several times as large as those that gems threads.
    """
    library = libraries.load(path) if (path := sleef.torch_library_path()) else None
    if library and (address := library.address("omp_pause_resource_all")):
        os.register_at_fork(before=partial(libraries.ffi.cast("int (*)(int)", address), _SOFT_PAUSE))
