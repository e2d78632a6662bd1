"""Calls functions in another process, so that a crash, a hang or a poisoned GPU context costs one case."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, Self


class WorkerError(Exception):
    pass


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"


class Worker:
    """The process starts with the first call, and is replaced after `stop` or a failure."""

    def __init__(self, environment: Mapping[str, str] | None = None, timeout: float | None = None) -> None:
        self.environment, self.timeout = dict(environment or {}), timeout
        self.process: Any = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, far_end = context.Pipe()
            self.process = context.Process(target=_serve, args=(far_end, self.environment))
            self.process.start()
            far_end.close()
        try:
            self.pipe.send((function, arguments))
            if self.pipe.poll(self.timeout):
                value, failure = self.pipe.recv()
            else:
                value, failure = None, f"no result within {self.timeout:g} s"
        except (EOFError, OSError):
            self.process.join(5)
            value, failure = None, f"the process died with status {self.process.exitcode}"
        if failure:
            self.stop()
            raise WorkerError(failure)
        return value

    def stop(self) -> None:
        if self.process is not None:
            self.pipe.close()
            self.process.join(2)
            self.process.kill()
            self.process.join()
            self.process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


def _serve(pipe: Connection, environment: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    os.environ.update(environment)
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            reply = function(*arguments), None
        except Exception as error:
            reply = None, describe(error)
        pipe.send(reply)
