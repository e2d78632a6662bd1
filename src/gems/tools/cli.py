"""The `gems` command.

A subcommand is one line of COMMANDS and a module, imported only when it is used, that defines
`add_arguments(parser)` and `run(arguments) -> exit status`. It raises `UserError` for bad input.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from ..userfiles import UserError

# name: (module, summary)
COMMANDS = {
    "cache": ("gems.tools.cache", "show or clear the cache of compiled kernels"),
    "debug": ("gems.tools.debug_attention", "compare the attention kernel with a simulator, block by block"),
    "explain": ("gems.tools.lint.explain", "give the cause and the fix of a Triton error message"),
    "info": ("gems.tools.info", "show the vendor, the device, the compiler and the versions"),
    "lint": ("gems.tools.lint.command", "find mistakes in Triton kernels without running them"),
    "repair": ("gems.tools.repair.command", "repair a kernel in a loop with a command that writes code"),
    "run": ("gems.tools.run", "run an unmodified script with gems enabled"),
    "sanitize": ("gems.tools.sanitize", "run a command under NVIDIA's memcheck and racecheck"),
    "tune": ("gems.tools.tune.command", "search for the best tiles of an op or a kernel, and store them"),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = _overview().parse_args(words[:1]).command
    parser = parser_of(name)
    try:
        status = _module_of(name).run(parser.parse_args(words[1:]))
        sys.stdout.flush()
    except UserError as error:
        print(f"gems {name}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status or 0


def parser_of(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"gems {name}", description=COMMANDS[name][1])
    _module_of(name).add_arguments(parser)
    return parser


def _module_of(name: str) -> ModuleType:
    return importlib.import_module(COMMANDS[name][0])


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gems", description="Triton operators for PyTorch.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in sorted(COMMANDS.items()):
        commands.add_parser(name, help=summary)
    return parser
