"""`gems explain`: the cause of an error message, by the rules of `gems lint`."""

import argparse
import json
import os
import sys

from ... import userfiles
from . import render, rules
from .command import REPORT_VERSION, add_rules_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "error", nargs="?", help="an error's text, a file that holds it, or a rule's id; or stdin"
    )
    what.add_argument("--mistakes", action="store_true", help="print every rule, as Markdown")
    what.add_argument("--reference", action="store_true", help="print the quick reference, as Markdown")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    add_rules_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    book = rules.load(arguments.rules)
    if arguments.mistakes or arguments.reference:
        print(render.mistakes_page(book) if arguments.mistakes else render.reference_page(book))
        return 0
    if arguments.error in book.rules:
        matches = [book.rules[arguments.error]]
    else:
        matches = book.explain(_error_text(arguments.error))
    if arguments.format == "json":
        print(json.dumps({"version": REPORT_VERSION, "rules": [*map(render.as_json, matches)]}, indent=1))
    elif matches:
        print("\n\n".join(f"{rule.title} [{rule.id}]\n{render.advice(rule)}" for rule in matches))
    else:
        print("No rule knows this error. `gems lint` on the kernel's file may find its cause.")
    return 0 if matches else 1


def _error_text(given: str | None) -> str:
    if given in (None, "-"):
        if sys.stdin.isatty():
            print("Paste the error, then press Ctrl-D.", file=sys.stderr)
        data = sys.stdin.buffer.read(userfiles.MAX_BYTES + 1)
        if len(data) > userfiles.MAX_BYTES:
            raise userfiles.FileError("<stdin>", f"more than the limit of {userfiles.MAX_BYTES:,} bytes")
        return userfiles.decode(data, "<stdin>")
    return userfiles.read_text(given) if os.path.exists(given) else given
