"""The captured calls, kept on disk: importing and sampling the OpInfos takes far longer than a test."""

import contextlib
import functools
import hashlib
import os
import pickle
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from . import capture
from .calls import short

SHARDS = 8  # so that parallel workers share the capturing


@functools.cache
def _directory(device):
    source = hashlib.sha256(Path(capture.__file__).read_bytes()).hexdigest()[:12]
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = root / "gems-tests" / f"{torch.__version__}-{device}-{source}"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _build(path, device, dtype, shard, timeout):
    with FileLock(path.with_suffix(".lock"), timeout=timeout):
        if not path.exists():
            found = capture.capture(device, dtype, shard, SHARDS)
            partial = path.with_suffix(".partial")
            partial.write_bytes(pickle.dumps({name: pickle.dumps(calls) for name, calls in found.items()}))
            partial.replace(path)


@functools.cache
def _shards(device, dtype):
    paths = [_directory(device) / f"{short(dtype or 'errors')}-{shard}.pickle" for shard in range(SHARDS)]
    for timeout in (0, -1):  # first the shards that nobody is working on
        for shard, path in enumerate(paths):
            if not path.exists():
                with contextlib.suppress(Timeout):
                    _build(path, device, dtype, shard, timeout)
    return [pickle.loads(path.read_bytes()) for path in paths]


def captured(stem, device, dtype):
    """The calls of all forms of an op, from OpInfo samples of this dtype, or from error samples if None."""
    return [call for shard in _shards(device, dtype) if stem in shard for call in pickle.loads(shard[stem])]
