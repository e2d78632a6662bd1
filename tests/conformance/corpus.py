"""The captured calls, kept on disk: importing and running torch's samples takes far longer than a test.

They are captured in a process of their own, because importing torch's test helpers changes global settings.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from . import capture, capture_training
from .calls import short

DTYPES = (torch.float32, torch.bfloat16, torch.int32, torch.bool, None)
TRAINING_DTYPES = (torch.float32, torch.bfloat16)
SHARDS = 8  # so that parallel workers share the capturing


@functools.cache
def _directory(device, *modules):
    """For what these modules capture. A change to one of them gives a new directory."""
    source = hashlib.sha256(b"".join(Path(each.__file__).read_bytes() for each in modules)).hexdigest()[:12]
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = root / "gems-tests" / f"{torch.__version__}-{device}-{source}"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _shard_path(device, shard):
    return _directory(device, capture) / f"{shard}.pickle"


def _training_path(kind, device, dtype):
    return _directory(device, capture, capture_training) / f"{kind}-{short(dtype)}.pickle"


def _capture_shard(device, shard):
    return {
        (stem, dtype): calls
        for dtype in DTYPES
        for stem, calls in capture.capture(device, dtype, shard, SHARDS).items()
    }


def _files(device):
    """Each file of the corpus, and the function that captures its calls."""
    files = {
        _shard_path(device, shard): functools.partial(_capture_shard, device, shard)
        for shard in range(SHARDS)
    }
    return files | {
        _training_path(kind, device, dtype): functools.partial(capture_training.capture, kind, device, dtype)
        for kind in capture_training.KINDS
        for dtype in TRAINING_DTYPES
    }


def _write(path, found):
    # Each op's calls are a pickle of their own, so that a test unpacks only those that it needs.
    partial = path.with_suffix(".partial")
    partial.write_bytes(pickle.dumps({key: pickle.dumps(calls) for key, calls in found.items()}))
    partial.replace(path)


def _write_missing_files(device):
    for timeout in (0, -1):  # first the files that nobody is working on
        for path, find_calls in _files(device).items():
            with contextlib.suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=timeout):
                if not path.exists():
                    _write(path, find_calls())


@functools.cache
def _load(path, device):
    if not path.exists():
        subprocess.run([sys.executable, "-m", __name__, device], cwd=Path(__file__).parents[2], check=True)
    return pickle.loads(path.read_bytes())


def _unpack(path, device, key):
    packed = _load(path, device).get(key)
    return pickle.loads(packed) if packed else []


def captured(stem, device, dtype):
    """The calls of all forms of an op, from OpInfo samples of this dtype, or from error samples if None."""
    paths = (_shard_path(device, shard) for shard in range(SHARDS))
    return [call for path in paths for call in _unpack(path, device, (stem, dtype))]


def captured_in_training(kind, name, device, dtype):
    """The calls of one overload that modules or optimisers of this dtype make."""
    return _unpack(_training_path(kind, device, dtype), device, name) if dtype in TRAINING_DTYPES else []


if __name__ == "__main__":
    torch.set_num_threads(1)
    _write_missing_files(sys.argv[1])
