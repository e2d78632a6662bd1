"""The captured calls, kept on disk: importing and sampling the OpInfos takes far longer than a test.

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

from . import capture

DTYPES = (torch.float32, torch.bfloat16, torch.int32, torch.bool, None)
SHARDS = 8  # so that parallel workers share the capturing


def _paths(device):
    source = hashlib.sha256(Path(capture.__file__).read_bytes()).hexdigest()[:12]
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = root / "gems-tests" / f"{torch.__version__}-{device}-{source}"
    directory.mkdir(parents=True, exist_ok=True)
    return [directory / f"{shard}.pickle" for shard in range(SHARDS)]


def _write_shard(path, device, shard):
    # Each op's calls are a pickle of their own, so that a test unpacks only those that it needs.
    packed = {
        (stem, dtype): pickle.dumps(calls)
        for dtype in DTYPES
        for stem, calls in capture.capture(device, dtype, shard, SHARDS).items()
    }
    partial = path.with_suffix(".partial")
    partial.write_bytes(pickle.dumps(packed))
    partial.replace(path)


def _write_missing_shards(device):
    for timeout in (0, -1):  # first the shards that nobody is working on
        for shard, path in enumerate(_paths(device)):
            with contextlib.suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=timeout):
                if not path.exists():
                    _write_shard(path, device, shard)


@functools.cache
def _shards(device):
    if not all(path.exists() for path in _paths(device)):
        subprocess.run([sys.executable, "-m", __name__, device], cwd=Path(__file__).parents[2], check=True)
    return [pickle.loads(path.read_bytes()) for path in _paths(device)]


def captured(stem, device, dtype):
    """The calls of all forms of an op, from OpInfo samples of this dtype, or from error samples if None."""
    packed = [shard[stem, dtype] for shard in _shards(device) if (stem, dtype) in shard]
    return [call for each in packed for call in pickle.loads(each)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    _write_missing_shards(sys.argv[1])
