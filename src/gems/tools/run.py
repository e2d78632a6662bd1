"""`gems run script.py ARGS`: an unmodified script, with gems enabled."""

import argparse
import contextlib
import re
import sys
from collections.abc import Iterator

import gems

from .. import cuda_on_cpu
from ..backends.selection import selected_backend
from ..dispatch.names import meanings_on, overloads_named
from ..dispatch.policy import RANDOM_CHOICES
from ..userfiles import FileError, UserError, read_lines
from . import coverage
from .compare import report, schedule
from .compare.sides import sides_for
from .script import Script

_REPEATS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", action="store_true",
        help="print the calls served and the fallbacks (slows each call); may also be the last argument",
    )  # fmt: skip
    parser.add_argument("--log", metavar="FILE", help="write the calls that reached gems to a file")
    parser.add_argument(
        "--compare", action="store_true",
        help="run the script many times, without gems, plain and forced, and say which enable(...) to use",
    )  # fmt: skip
    parser.add_argument(
        "--repeats",
        type=int,
        metavar="N",
        help=f"with --compare: timed runs of each side (default: {_REPEATS})",
    )
    parser.add_argument("--json", action="store_true", help="with --compare: print JSON")
    parser.add_argument(
        "--cuda-on-cpu", action="store_true",
        help='make "cuda" mean the CPU, in child processes too, to run GPU code without a GPU',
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
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="script.py [ARGS]")


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command
    if command[:1] == ["--"]:  # everything after it belongs to the script
        command = command[1:]
    elif command[-1:] == ["--report"] and not arguments.report:
        command, arguments.report = command[:-1], True
    script = Script(command, arguments.is_module)
    script.check()
    return _compare(script, arguments) if arguments.compare else _run_once(script, arguments)


def _run_once(script: Script, arguments: argparse.Namespace) -> int:
    if arguments.json or arguments.repeats is not None:
        raise UserError("--json and --repeats need --compare")
    if arguments.cuda_on_cpu:
        cuda_on_cpu.activate()
    with _as_user_errors():
        only, unused, forced = map(_op_names, (arguments.only, arguments.unused, arguments.force_ops))
        gems.enable(only, unused, force=arguments.force or forced, random=arguments.random)
    with (
        contextlib.nullcontext() if arguments.log is None else gems.record(arguments.log),
        coverage.measure() if arguments.report else contextlib.nullcontext() as counted,
    ):
        try:
            return script.run()
        finally:
            if counted is not None:
                sys.stdout.flush()
                print(counted.report(), file=sys.stderr)


def _compare(script: Script, arguments: argparse.Namespace) -> int:
    if arguments.force or arguments.force_ops is not None:
        raise UserError("--compare finds out what to force, so it takes neither --force nor --force-ops")
    if arguments.cuda_on_cpu:
        raise UserError("--compare takes no --cuda-on-cpu, which slows every call on every side")
    if arguments.log is not None:
        raise UserError("--compare runs the script many times, so it takes no --log")
    repeats = _REPEATS if arguments.repeats is None else arguments.repeats
    if repeats < 1:
        raise UserError("--repeats must be at least 1")
    with _as_user_errors():
        selected_backend()  # A wrong GEMS_VENDOR would look like the script's failure.
        sides = sides_for(_op_names(arguments.only), _op_names(arguments.unused), arguments.random)
    schedule.measure(script, sides, repeats)
    if arguments.json:
        print(report.as_json(script, sides))
    elif sides.stock.failure:
        print(report.failure_of(sides.stock), file=sys.stderr)
    else:
        print(f"\n{report.as_text(sides, is_complete=arguments.report)}")
    return int(sides.working() != sides.all())


@contextlib.contextmanager
def _as_user_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError) as error:
        raise UserError(str(error)) from None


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
