"""Runs the script on each side: once to warm the caches and time the ops, and then in timed rounds."""

import contextlib
import os
import pickle
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from ..script import Script
from ..timing import format_seconds
from .advice import tailor
from .sides import Failure, Side, Sides
from .worker import ANSWER, REQUEST, Answer, Request, Watch

_WORKER = [sys.executable, "-P", "-c", f"from {__package__}.worker import main; main()"]
_KEPT_BYTES, _KEPT_LINES = 8192, 30  # Of a failed run's output.
_SECONDS_TO_CLEAN_UP = 5


def measure(script: Script, sides: Sides, repeats: int) -> None:
    """Fills in the sides. It stops early if the script fails on stock torch."""
    for side in sides.all():
        _warm_up(script, side)
        if sides.stock.failure:
            return
    sides.tailored = tailor(sides)
    for turn in range(repeats):
        # The sides take turns, and turns at going first, so that a drift in the machine's speed hits all.
        working = sides.working()
        first = turn % len(working)
        for side in working[first:] + working[:first]:
            _time(script, side, f"run {turn + 1} of {repeats}")
            if sides.stock.failure:
                return


def _warm_up(script: Script, side: Side) -> None:
    _announce(side, "warming up and timing ops")
    outcome = _run(Request(script, side.arguments, Watch.OPS))
    if isinstance(outcome, Failure):  # Some of torch's features refuse to run under a dispatch mode.
        _progress("failed\n")
        _announce(side, "warming up without timing ops")
        outcome = _run(Request(script, side.arguments, Watch.SERVED_CALLS))
    if isinstance(outcome, Failure):
        side.failure = outcome
    else:
        side.observation = outcome.observation
    _progress("failed\n" if side.failure else "done\n")


def _time(script: Script, side: Side, step: str) -> None:
    _announce(side, step)
    outcome = _run(Request(script, side.arguments, Watch.NOTHING))
    if isinstance(outcome, Failure):
        side.failure = outcome
    else:
        side.timings.append(outcome.timing)
    _progress("failed\n" if side.failure else f"{format_seconds(side.runs[-1])}\n")


def _announce(side: Side, step: str) -> None:
    _progress(f"{side.name}, {step}: ")


def _progress(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def _run(request: Request) -> Answer | Failure:
    environment = {name: value for name, value in os.environ.items() if name != "GEMS_FORCE"}
    with tempfile.TemporaryDirectory(prefix="gems-") as folder, tempfile.TemporaryFile() as output:
        Path(folder, REQUEST).write_bytes(pickle.dumps(request))
        command = [*_WORKER, folder]
        status = _wait(
            subprocess.Popen(command, stdin=_input(), stdout=output, stderr=output, env=environment)
        )
        if status == 0 and (answer := Path(folder, ANSWER)).exists():
            return pickle.loads(answer.read_bytes())
        output.seek(max(0, os.fstat(output.fileno()).st_size - _KEPT_BYTES))
        # The script's output has the encoding of ours, which can then print every character.
        lines = (
            output.read(_KEPT_BYTES).decode(sys.stdout.encoding or "utf-8", "backslashreplace").splitlines()
        )
        return Failure(_cause(status), "\n".join(lines[-_KEPT_LINES:]))


def _input() -> int:
    """Every run must read the same, and only a file can be read again."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            os.lseek(0, 0, os.SEEK_SET)
            return 0
    return subprocess.DEVNULL


def _wait(process: subprocess.Popen[bytes]) -> int:
    try:
        return process.wait()
    except KeyboardInterrupt:
        # The terminal has interrupted the script too, which may be saving its work.
        _progress("interrupted\n")
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_CLEAN_UP)
        raise
    finally:
        process.kill()
        process.wait()


def _cause(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else "ended before its time was taken, as by `os._exit`"
