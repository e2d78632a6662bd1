"""One run of the script, in a process of its own. The request and the answer are pickles in one folder."""

import atexit
import contextlib
import enum
import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import gems

from ...backends.selection import selected_backend
from ...dispatch import switch
from ...dispatch.catalogue import operators_of
from ...runtime.locks import seconds_compiling
from ..script import Script
from ..timing import synchronize
from .op_times import OpTimer
from .sides import Observation, Timing

REQUEST, ANSWER = "request.pickle", "answer.pickle"


class Watch(enum.Enum):
    NOTHING = enum.auto()
    SERVED_CALLS = enum.auto()
    OPS = enum.auto()


class Request(NamedTuple):
    script: Script
    arguments: dict[str, Any] | None  # Of `enable`.
    watch: Watch


class Answer(NamedTuple):
    timing: Timing
    observation: Observation | None


def main() -> None:
    folder, process = Path(sys.argv[1]), os.getpid()
    request: Request = pickle.loads((folder / REQUEST).read_bytes())
    backend, device = selected_backend(), gems.device()
    synchronize(device)  # Starts an accelerator's driver, which every side needs.

    start = time.perf_counter()
    operators_of(backend)  # On the stock side too, or its script alone would pay for the imports they share.
    if request.arguments is not None:
        gems.enable(**request.arguments)
    enabling = time.perf_counter() - start
    pin, until_exit = switch.pin(), contextlib.ExitStack()
    calls = None if request.watch is Watch.NOTHING else until_exit.enter_context(gems.record())
    timer = OpTimer(backend) if request.watch is Watch.OPS else None

    @atexit.register  # By then the script's threads have ended, and its own exit handlers have run.
    def answer() -> None:
        if os.getpid() != process:  # The script has forked.
            return
        synchronize(device)
        compiling = seconds_compiling() - compiled_before
        run = time.perf_counter() - script_start - compiling
        timing = Timing(run, compiling + (0.0 if request.arguments is None else enabling))
        until_exit.close()
        observation = None if calls is None else Observation(calls.handled.total(), pin.has_refused)
        if observation and timer:
            observation.ops, observation.coverage = timer.by_op(), timer.coverage
        (folder / ANSWER).write_bytes(pickle.dumps(Answer(timing, observation)))

    compiled_before, script_start = seconds_compiling(), time.perf_counter()
    with timer or contextlib.nullcontext():
        sys.exit(request.script.run())
