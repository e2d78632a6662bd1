"""`gems run script.py ARGS`: an unmodified script, with gems enabled."""

import argparse
import contextlib
import os
import re
import runpy
import sys
import traceback

import gems

from ..backends.selection import selected_backend
from ..dispatch.names import meanings_on, overloads_named
from ..dispatch.policy import RANDOM_CHOICES
from ..userfiles import FileError, UserError, read_lines
from . import coverage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", action="store_true",
        help="print the calls served and the fallbacks (slows each call); may also be the last argument",
    )  # fmt: skip
    parser.add_argument("--force", action="store_true", help="use gems even where stock torch is faster")
    parser.add_argument(
        "--random", choices=RANDOM_CHOICES,
        help="whose random numbers a seed gives: torch's (the default), or gems' faster ones (with --force)",
    )  # fmt: skip
    for option, meaning in (
        ("--only", "enable only these ops"),
        ("--unused", "leave these ops to torch"),
        ("--force-ops", "as --force, for these ops alone"),
    ):
        parser.add_argument(option, metavar="OPS", help=f"{meaning}: a,b,c or @FILE")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="script.py [ARGS]")


def run(arguments: argparse.Namespace) -> int:
    command, wants_report = arguments.command, arguments.report
    if command[:1] == ["--"]:  # everything after it belongs to the script
        command = command[1:]
    elif command[-1:] == ["--report"] and not wants_report:
        command, wants_report = command[:-1], True
    if not command:
        raise UserError("name a script to run")
    if not os.path.isfile(command[0]):
        raise FileError(command[0], "no such script")
    try:
        only, unused = _op_names(arguments.only), _op_names(arguments.unused)
        forced = _op_names(arguments.force_ops)
        gems.enable(only, unused, force=arguments.force or forced, random=arguments.random)
    except (ValueError, RuntimeError) as error:
        raise UserError(str(error)) from None
    with coverage.measure() if wants_report else contextlib.nullcontext() as counted:
        try:
            return _run_as_main(command)
        finally:
            if counted is not None:
                sys.stdout.flush()
                print(counted.report(), file=sys.stderr)


def _op_names(option: str | None) -> list[str] | None:
    if option is None:
        return None
    path = option[1:] if option.startswith("@") else None
    spellings = {name.lower(): name for name in meanings_on(selected_backend())}
    names: list[str] = []
    for number, line in read_lines(path, max_bytes=2**18) if path else [(0, option)]:
        for word in re.findall(r"[^\s,;\"']+", line.lower()):
            word = re.sub(r"^aten(::|\.)", "", word)
            if (name := spellings.get(word, word)) in names:
                continue
            names.append(name)
            try:
                overloads_named(selected_backend(), name)
            except ValueError as error:
                raise (FileError(path, str(error), number) if path else error) from None
    return names


def _run_as_main(command: list[str]) -> int:
    sys.argv = command
    sys.path.insert(0, os.path.dirname(os.path.realpath(command[0])))
    try:
        runpy.run_path(command[0], run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != command[0]:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0
