"""`gems repair kernel.py --check test.py --with COMMAND`."""

import argparse
import itertools
import os
import shlex
import sys
from pathlib import Path

from ... import userfiles
from ...userfiles import FileError, UserError
from ..lint import rules
from ..lint.command import add_rules_argument
from ..lint.source import read_python
from . import cases, process, prompt
from .attempts import Attempt, Judge, declared_as_utf8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The code that COMMAND prints is run on this machine, with your rights and no sandbox."
    parser.add_argument("kernel", type=Path, help="the file to repair; it is never changed")
    parser.add_argument("--check", type=Path, required=True, help="a script or pytest file that imports it")
    how = parser.add_mutually_exclusive_group(required=True)
    how.add_argument("--with", dest="command", help="a command that reads a prompt and prints the new file")
    how.add_argument("--prompt-only", action="store_true", help="print the first prompt and stop")
    parser.add_argument("--attempts", type=int, default=5, help="how often to ask (default: 5)")
    parser.add_argument(
        "--timeout", type=float, default=300, help="seconds for a check or an answer (default: 300)"
    )
    parser.add_argument("--output", type=Path, help="a new file for the result (default: KERNEL_repaired.py)")
    parser.add_argument("--cases", type=Path, help="solved cases (default: .gems-repairs.json beside KERNEL)")
    add_rules_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    kernel: Path = arguments.kernel
    code, check = read_python(kernel), read_python(arguments.check)
    command = _validated_command(arguments)
    book = rules.load(arguments.rules)
    cases_path = arguments.cases or kernel.with_name(".gems-repairs.json")
    solved = cases.read(cases_path)
    judge = Judge(kernel, arguments.check, book, arguments.timeout)

    history = [judge(code)]
    if history[0].passed:
        _say(f"{kernel} already passes {arguments.check}")
        return 0

    def next_prompt() -> str:
        return prompt.build(history, check, book, cases.most_like(history[-1], solved))

    if arguments.prompt_only:
        print(next_prompt(), end="")
        return 0

    _say(f"gems repair runs the code that {command[0]} prints on this machine, with no sandbox.")
    _say(f"original: {history[0].summary}")
    for number in range(1, arguments.attempts + 1):
        attempt = _judge_answer(judge, _ask(command, next_prompt(), arguments.timeout), history)
        _say(f"attempt {number}: {'passed' if attempt.passed else attempt.summary}")
        if attempt.passed:
            output = _unused_path(arguments.output or kernel.with_stem(f"{kernel.stem}_repaired"))
            userfiles.write_text(output, declared_as_utf8(attempt.code))
            print(output)
            cases.add(cases_path, history[0], attempt.code)
            return 0
        history.append(attempt)
    _say("No attempt passed, and nothing was written.")
    return 1


def _validated_command(arguments: argparse.Namespace) -> list[str]:
    if arguments.attempts < 1 or not arguments.timeout > 0:
        raise UserError("--attempts and --timeout must be positive")
    if arguments.kernel.suffix != ".py" or arguments.kernel.samefile(arguments.check):
        raise UserError("the kernel must be a .py file, and the check another file that imports it")
    if arguments.output and os.path.lexists(arguments.output):
        raise FileError(arguments.output, "the file exists, and gems repair overwrites nothing")
    try:
        words = shlex.split(arguments.command or "")
    except ValueError as error:
        raise UserError(f"--with: {error}") from None
    if not words and not arguments.prompt_only:
        raise UserError("--with: the command is empty")
    return words


def _ask(command: list[str], text: str, seconds: float) -> str:
    answer = process.run(command, seconds, stdin=text)
    if answer.failure or not answer.out.strip():
        last = "".join(f": {line}" for line in answer.err.strip().splitlines()[-1:])
        raise UserError(f"{command[0]} {answer.failure or 'printed nothing'}{last}")
    return prompt.code_in(answer.out)


def _judge_answer(judge: Judge, code: str, history: list[Attempt]) -> Attempt:
    for earlier in history:
        if earlier.code == code:
            return earlier
    try:
        return judge(code)
    except FileError as error:  # the answer's fault, not the user's
        return Attempt(code, error.cause, error.cause)


def _unused_path(wanted: Path) -> Path:
    numbered = (wanted.with_stem(f"{wanted.stem}_{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))


def _say(message: str) -> None:
    print(message, file=sys.stderr)
