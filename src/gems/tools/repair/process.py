"""Runs a command that may hang, crash or print without end."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from ...userfiles import UserError

_KEPT_BYTES = 2**20  # The end of a command's output.
_MOST_BYTES = 64 * 2**20  # A command that prints more is stopped.


@dataclass(frozen=True)
class Finished:
    out: str
    err: str
    failure: str | None


def run(
    words: Sequence[str], seconds: float, stdin: str = "", env: Mapping[str, str] | None = None
) -> Finished:
    """Ends the command's whole process group when it returns or runs out of time."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin.encode(errors="replace"))
        given.seek(0)
        try:
            process = subprocess.Popen(words, stdin=given, stdout=out, stderr=err, env=env, process_group=0)
        except OSError as error:
            raise UserError(f"cannot run {words[0]}: {error.strerror}") from None
        try:
            failure = _wait(process, seconds, [out, err])
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return Finished(_tail(out), _tail(err), failure)


def _wait(process: subprocess.Popen[bytes], seconds: float, outputs: list[IO[bytes]]) -> str | None:
    deadline = time.monotonic() + seconds
    while (status := process.poll()) is None:
        if time.monotonic() > deadline:
            return f"did not finish in {seconds:g} s"
        if sum(map(_size, outputs)) > _MOST_BYTES:
            return f"printed more than {_MOST_BYTES >> 20} MiB"
        time.sleep(0.02)
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else None


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, _size(file) - _KEPT_BYTES))
    return file.read().decode(errors="replace").replace("\r\n", "\n")
